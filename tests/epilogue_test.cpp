// Kernels with expressions. The sweeps of each operation draw random ones besides.
#include "src/checking/sweep/function_errors.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using testing::ElementsAre;

class Epilogue : public Sweep {};
RUN_ON_ALL_TARGETS(Epilogue);

TEST_P(Epilogue, EveryFunctionKeepsItsBoundOverTheWholeRange) {
  const Runtime runtime = diskless_runtime();
  for (const expression::Function& function : expression::functions()) {
    for (const DType dtype : {DType::f32, target().is_cuda() ? DType::f16 : DType::f64}) {
      EXPECT_EQ(sweep::measure(function, dtype, runtime, target(), 1 << 15).fault, "")
          << to_text(dtype);
    }
  }
}

TEST_P(Epilogue, ThoseOfRealNetworksOnEveryKindOfLayer) {
  const std::pair<const char*, const char*> epilogues[] = {
      {"acc * gamma + skip", "gamma:channel,skip:tensor"},
      {"silu(acc) * up * gate", "up:tensor,gate:image_channel"},
      {"where(mask, acc * scale, -1e4)", "mask:row:u8,scale:scalar"},
      {"acc + sin(a * acc) * sin(a * acc) / a", "a:channel"}};
  const char* const half = target().is_cuda() ? " dtype=f16" : "";
  const std::string layers[] = {
      fmt::format("conv2d x=2x64x14x14 k=72 kernel=3 pad=1 layout=nhwc bias=1{}", half),
      fmt::format("conv2d x=2x3x20x20 k=32 kernel=3 stride=2 layout=nhwc{}", half),
      fmt::format("conv2d x=2x40x9x9 k=40 kernel=3 groups=40 layout=nhwc{}", half),
      fmt::format("gemm m=3 n=200 k=1024 tb=1 prepack=b bias=1{}", half),
      fmt::format("gemm m=130 n=136 k=704 batch=2{}", half),
      "conv2d x=2x16x9x9 k=20 kernel=3 layout=nchw8 residual=1 act=relu",
      "conv2d x=2x32x9x9 k=32 kernel=1 layout=nhwc dtype=u8 bias=1",
      "local2d x=9x8x6x6 k=16 kernel=3 bias=1"};
  std::vector<Problem> problems;
  for (const std::string& layer : layers) {
    for (const auto& [text, operands] : epilogues)
      problems.push_back(Problem(layer).with_epilogue(text, operands));
  }
  check(problems, 3);
}

TEST_P(Epilogue, TheLargestOneWithMoreLiveValuesThanRegisters) {
  std::string text = "acc";
  for (int i = 0; i < 21; ++i)
    text = fmt::format("tanh({}*{})+({})", static_cast<char>('a' + i % 8), i + 1, text);
  const char* operands =
      "a:scalar,b:channel,c:row,d:tensor,e:image_channel,f:channel,g:tensor:s8,h:channel";
  check({Problem("gemm m=37 n=50 k=9 batch=2").with_epilogue(text, operands),
         Problem("conv2d x=2x16x7x7 k=16 kernel=3 groups=16 layout=nhwc")
             .with_epilogue(text, operands),
         Problem("local2d x=5x9x4x4 k=19 kernel=3").with_epilogue(text, operands),
         Problem("conv2d x=2x9x7x7 k=19 kernel=3").with_epilogue(text, operands)});
}

TEST_P(Epilogue, AnUnseenOneIsServedWithoutACompiler) {
  const Runtime runtime = diskless_runtime();
  for (const Problem layer : {"local2d x=3x5x9x9 k=10 kernel=3", "gemm m=20 n=40 k=32"}) {
    runtime.compile_generic(layer, target());
    const auto compiled = runtime.counters().compiled;
    const Problem problem = layer.with_epilogue("mish(acc - g) * s", "g:channel,s:tensor");
    const Kernel kernel = runtime.compile_generic(problem, target());
    EXPECT_EQ(runtime.counters().compiled, compiled);
    EXPECT_EQ(verify::Trial(problem, target()).check(kernel).failure, "");
  }
}

TEST_P(Epilogue, OperandsThatNeighbouringRowsShare) {
  std::vector<Problem> problems;
  for (const std::string layer :
       {"conv2d x=1x48x13x25 k=48 kernel=3 groups=3 layout=nhwc bias=1",
        "conv2d x=2x24x13x25 k=24 kernel=3 groups=24 layout=nhwc", "gemm m=37 n=40 k=32 batch=2"}) {
    for (const char* shape : {"scalar", "scalar:u8", "image_channel", "image_channel:u8"}) {
      problems.emplace_back(fmt::format("{} {} epilogue=acc+p*r operands=p:{},r:tensor", layer,
                                        target().is_cuda() ? "math=tf32" : "", shape));
    }
  }
  check(problems, 8);
}

class NamedOperands : public testing::Test {
 protected:
  const Kernel kernel = diskless_runtime().compile(
      "gemm m=1 n=2 k=1 epilogue=acc*b+Skip operands=b:scalar,skip:tensor");
  const Buffer workspace = kernel.make_workspace();
  const float a = 2;
  const float scale = 10;
  const std::array<float, 2> b = {3, 4};
  std::array<float, 2> c = {1, 2};

  void call(std::vector<NamedOperand> named) {
    kernel({.a = &a, .b = b.data(), .c = c.data(), .named = std::move(named)}, {workspace});
  }
};

TEST_F(NamedOperands, GoByNameOrIndexAndATensorMayBeTheOutput) {
  call({{"SKIP", c.data()}, {"b", &scale}});
  EXPECT_THAT(c, ElementsAre(61, 82));
  kernel({.named = {{"", &a}, {"", b.data()}, {"", c.data()}, {"", &scale}, {"", c.data()}}},
         {workspace});
  EXPECT_THAT(c, ElementsAre(121, 162));
}

TEST_F(NamedOperands, AWrongOneIsRefusedBeforeAnyWrite) {
  const auto expect_refusal = [&](const char* name, const char* words,
                                  const std::vector<NamedOperand>& named) {
    expect_error<InvalidArgument>(name, words, [&] { call(named); });
  };
  expect_refusal("skip", "missing", {{"b", &scale}});
  expect_refusal("skp", "does not take it", {{"b", &scale}, {"skp", b.data()}});
  expect_refusal("a", "twice", {{"a", &a}});
  expect_refusal("c", "also an input", {{"b", c.data()}, {"skip", b.data()}});
  expect_refusal("operands", "takes only 5", {{}, {}, {}, {}, {}, {"", &a}});
  EXPECT_THAT(c, ElementsAre(1, 2));
}

}  // namespace
}  // namespace shapejit::test
