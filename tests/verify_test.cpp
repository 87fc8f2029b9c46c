// The sweeps are only worth something if the checker can fail.
#include <cmath>
#include <cstring>

#include "src/checking/verify/trial.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

std::string failure_after(const Problem& problem, const std::function<void(float* y)>& tamper) {
  verify::Trial trial(problem, "cpu");
  const Kernel kernel = diskless_runtime().compile(problem);
  const verify::Launch launch = trial.bind(kernel);
  const auto tampered = [&](void* stream) {
    launch(stream);
    tamper(static_cast<float*>(trial.sets().front().y().pointer()));
  };
  return trial.check(tampered, verify::Tolerance::of(DType::f32, kernel.algorithm())).failure;
}

TEST(Checker, TellsAnInfiniteHalfFromPoison) {
  verify::Tensor halves(verify::Shape::dense({2}), DType::f16);
  constexpr std::uint16_t kMinusInfinity = 0xFC00;
  std::memcpy(halves.element(0), &kMinusInfinity, sizeof(kMinusInfinity));
  EXPECT_EQ(halves.at(0), -INFINITY);
  EXPECT_TRUE(std::isnan(halves.at(1)));
}

TEST(Checker, CatchesEachKindOfFaultAndPrintsTheLine) {
  const Problem gemm = "gemm m=3 n=5 k=7 ldc=6";
  EXPECT_EQ(failure_after(gemm, [](float*) {}), "");
  EXPECT_THAT(failure_after(gemm, [](float* y) { y[16] += 1e-4F; }),
              testing::AllOf(testing::StartsWith(gemm.line()), HasSubstr("y[0,2,4]")));
  EXPECT_THAT(failure_after(gemm, [](float* y) { y[5] = 0; }), HasSubstr("between the elements"));
  EXPECT_THAT(
      failure_after("conv2d x=1x1x1x1 k=3 kernel=1 layout=nchw8", [](float* y) { y[3] = 1; }),
      HasSubstr("padding"));
  EXPECT_THAT(failure_after("transpose shape=2x3", [](float* y) { std::swap(y[1], y[2]); }),
              HasSubstr("is not x["));
}

TEST(Checker, HoldsAnExpressionToItsOwnBound) {
  const Problem gemm = "gemm m=3 n=5 k=7 epilogue=where(acc>0,sin(acc)*g,tanh(acc)) operands=g:row";
  EXPECT_EQ(failure_after(gemm, [](float*) {}), "");
  for (int i = 0; i < 15; ++i)
    EXPECT_THAT(failure_after(gemm, [=](float* y) { y[i] += 1e-5F; }), HasSubstr("expected"));
}

TEST(Checker, CatchesAnOutputThatWasNeverWritten) {
  verify::Trial trial("gemm m=3 n=5 k=7", "cpu", {.most_terms = 1});
  EXPECT_THAT(trial.check([](void*) {}, {1, 1}).failure, HasSubstr("nan"));
}

TEST(Checker, GuardPagesTouchTheOperands) {
  const auto survives = [](verify::Guard guard, int index) {
    return passes_in_child([=] {
      const verify::Memory memory("cpu", 12, guard, 0, 4);
      static_cast<volatile float*>(memory.pointer())[index] = 0;
      return true;
    });
  };
  EXPECT_TRUE(survives(verify::Guard::after, 2));
  EXPECT_FALSE(survives(verify::Guard::after, 3));
  EXPECT_TRUE(survives(verify::Guard::before, 0));
  EXPECT_FALSE(survives(verify::Guard::before, -1));
}

}  // namespace
}  // namespace shapejit::test
