// What the CUDA engine must do besides getting the numbers right, which the sweeps check.
#include <algorithm>
#include <thread>

#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/graph.hpp"
#include "jit/nvrtc/prelude.hpp"
#include "src/checking/verify/timing.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

constexpr const char* kLayer =
    "conv2d x=1x256x14x14 k=256 kernel=3x3 pad=1 layout=nhwc dtype=f16 bias=1 act=relu";

std::string listing(const std::vector<Listing>& files, std::string_view name) {
  const auto found = std::ranges::find(files, name, &Listing::file_name);
  return found == files.end() ? "" : found->content;
}

/// Needs NVRTC, and no GPU.
class CudaCompile : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override { SKIP_IF_ABSENT(absence_of_nvrtc()); }
};
INSTANTIATE_TEST_SUITE_P(For, CudaCompile,
                         testing::Values("cuda:sm_80", "cuda:sm_89", "cuda:sm_90", "cuda:sm_120"),
                         name_of_target);

TEST_P(CudaCompile, DefaultPlansOfRealLayersNeverSpill) {
  struct Sample {
    const char* manifest;
    std::vector<std::string> overrides;
    std::size_t one_row_in;
  };
  const Sample samples[] = {{"resnet50", {"dtype=f16"}, 2},
                            {"resnet50", {"dtype=f16", "batch=32"}, 2},
                            {"resnet50", {"dtype=s8", "batch=32"}, 4},
                            {"resnet50", {"batch=32"}, 6},
                            {"resnet50",
                             {"dtype=f16", "batch=32", "epilogue=silu(acc*g+h)*s",
                              "operands=g:channel,h:channel,s:tensor"},
                             4},
                            {"mobilenet_v2", {"dtype=f16", "batch=32"}, 7},
                            {"resnext", {"dtype=f16", "batch=32"}, 5},
                            {"per_sample", {"layout=nchw4"}, 6},
                            {"gemm_transformer", {"dtype=bf16"}, 3},
                            {"gemm_transformer", {}, 5},
                            {"local", {}, 3},
                            {"local", {"dtype=f16"}, 5},
                            {"transpose_models", {"dtype=u8"}, 4},
                            {"between_layers", {"dtype=f16"}, 3},
                            {"attention", {"dtype=f16"}, 4},
                            {"attention_large", {"dtype=bf16"}, 3}};
  for (const Sample& sample : samples) {
    std::vector<std::string> overrides = {"layout=nhwc", "bias=1", "act=relu"};
    overrides.insert(overrides.end(), sample.overrides.begin(), sample.overrides.end());
    const auto rows =
        read_manifest(fmt::format("bench/workloads/{}.txt", sample.manifest), overrides);
    for (std::size_t i = 0; i < rows.size(); i += sample.one_row_in) {
      SCOPED_TRACE(rows[i].problem.line());
      const std::string log = listing(listings(rows[i].problem, GetParam()), "kernel.log");
      EXPECT_THAT(log, HasSubstr(" bytes spill stores"));
      EXPECT_THAT(log, testing::Not(testing::ContainsRegex("[1-9][0-9]* bytes (stack|spill)")));
      EXPECT_THAT(log, testing::Not(testing::ContainsRegex("warning|Performance Loss")));
    }
  }
}

TEST_P(CudaCompile, WideningOverlapsTheWgmmas) {
  for (const char* sizes : {"m=32 n=6144 k=4096", "m=64 n=2048 k=8192", "m=64 n=24576 k=1536",
                            "m=2048 n=4096 k=4096"}) {
    const std::string line = fmt::format("linear {} bits=4 group=128 dtype=bf16", sizes);
    EXPECT_THAT(listing(listings(line, GetParam()), "kernel.log"),
                testing::Not(HasSubstr("Performance Loss")))
        << line;
  }
}

TEST_P(CudaCompile, F32IsRoundedToTf32OnlyOnRequest) {
  const auto ptx = [&](const std::string& fields) {
    return listing(listings("gemm m=256 n=256 k=256 " + fields, GetParam()), "kernel.ptx");
  };
  const auto tensor_cores = testing::AnyOf(HasSubstr("mma.sync"), HasSubstr("wgmma.mma"));
  for (const char* fields : {"dtype=f16", "dtype=u8", "math=tf32"})
    EXPECT_THAT(ptx(fields), tensor_cores);
  EXPECT_THAT(ptx("math=tf32"), HasSubstr(".tf32"));
  EXPECT_THAT(ptx("dtype=f32"), testing::Not(HasSubstr(".tf32")));
}

TEST_P(CudaCompile, RandomProblemsAndPlans) {
  Random random = seeded_random();
  const Runtime runtime = diskless_runtime();
  for (int i = 0; i < 50; ++i) {
    const Problem problem = random_problem(GetParam(), random);
    std::vector<PlanSummary> candidates = plans(problem, GetParam());
    const std::string plan = draw_plan(candidates, random);
    EXPECT_NO_THROW(runtime.compile_plan(problem, GetParam(), plan))
        << problem.line() << "  # " << plan;
  }
}

TEST_P(CudaCompile, PlansThatSmallProblemsLack) {
  std::vector<std::pair<const char*, const char*>> samples = {
      {"gemm m=999 n=5 k=20001 dtype=f16 bias=1", "thin.*slices"},
      {"gemm m=999 n=1001 k=16 dtype=f16 bias=1", "sectors"},
      {"gemm m=70 n=99 k=9001 ta=1", "slices.*copied=ab"},
      {"conv2d x=2x99x20x20 k=3 kernel=3 dtype=f16", "spread=3x3 copied=a"},
      {"transpose shape=1203x70 perm=1,0 dtype=u8", "by_words.*word=4"},
      {"transpose shape=1203x70 perm=1,0", "by_words.*word=16"},
      {"transpose shape=1203x70 perm=1,0", "staged.*sectors"},
      {"reduce shape=90000x8 axes=0", "sliced"},
      {"normalize shape=2x60x96x96 axes=1,2,3 groups=6 x_strides=552960,1,5760,60", "apart"},
      {"attention heads=2 queries=2 keys=900 width=32", "slices"}};
  if (std::string_view(GetParam()) == "cuda:sm_90") {
    samples.emplace_back("normalize shape=5x20000 kind=softmax", "split=4");
    samples.emplace_back("gemm m=1920 n=504 k=1104 ta=1 dtype=f16 prepack=b", "multicast=b");
    samples.emplace_back("conv2d x=5x128x19x20 k=512 kernel=3 layout=nhwc dtype=f16",
                         "multicast=a");
  }
  for (const auto& [line, pattern] : samples) {
    const std::vector<PlanSummary> all = plans(line, GetParam());
    const auto found = std::ranges::find_if(all, [&](const PlanSummary& plan) {
      return testing::Value(plan.name, testing::ContainsRegex(pattern));
    });
    ASSERT_NE(found, all.end()) << line;
    EXPECT_NO_THROW(diskless_runtime().compile_plan(line, GetParam(), found->name)) << line;
  }
}

TEST_P(CudaCompile, IndicesAreWideOnlyWhenAnOffsetNeedsIt) {
  const auto index_type = [&](const std::string& shape) {
    const std::string source =
        listing(listings("conv2d layout=nhwc dtype=f16 " + shape, GetParam()), "kernel.cu");
    return source.substr(0, source.find('\n'));
  };
  // The implied matrix has 2^33 elements, and the tensors 2^30.
  EXPECT_EQ(index_type("x=16x64x1024x1024 k=64 kernel=3x3 pad=1"), "using Index = int;");
  EXPECT_EQ(index_type("x=32x64x1024x1024 k=8 kernel=3x3 pad=1"), "using Index = long long;");
  EXPECT_EQ(index_type("x=32x8x1024x1024 k=64 kernel=1x1"), "using Index = long long;");
  EXPECT_EQ(index_type("x=1x1x1x2147483647 k=1 kernel=1x3"), "using Index = long long;");
}

TEST(CudaPlanner, RefusesOffsetsPast64Bits) {
  expect_error<UnsupportedProblem>("x_strides", "64 bits", [] {
    plans(
        "conv2d x=1x64x2x1 k=64 kernel=1x1 pad=1073741822x0 stride=1073741822x1 "
        "x_strides=0x1x17179869184x64 layout=nhwc",
        "cuda:sm_90");
  });
}

TEST(CudaCompiler, AFailureCarriesTheLog) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  expect_error<CompileError>("", "no_such_name",
                             [] { cuda::compile("int x = no_such_name;", {}, 80, nullptr); });
  expect_error<CompileError>("", "sm_999",
                             [] { diskless_runtime().compile(kLayer, "cuda:sm_999"); });
}

TEST(CudaPrelude, AnyOneNameMayBeGiven) {
  cuda::Prelude prelude(false, {.names = {"A::kRows"}});
  prelude.open_struct("A")
      .variable_index("kRows", 37)
      .variable_index("kColumns", 41)
      .close_struct();
  prelude.variable_index("kRows", 43);
  EXPECT_THAT(prelude.given_words(), testing::ElementsAre(37));
  EXPECT_THAT(prelude.including("", "k"),
              testing::AllOf(HasSubstr("kColumns = 41"), HasSubstr("kRows = 43"),
                             testing::Not(HasSubstr("37"))));
}

TEST(WithoutGpu, AnArchitectureCompilesAndTheCallSaysWhatIsMissing) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  const char* target = absence_of("cuda:sm_89").empty() ? "cuda:sm_80" : "cuda:sm_89";
  const Kernel kernel = diskless_runtime().compile(kLayer, target);
  EXPECT_THAT(kernel.plan(), HasSubstr("mma tile="));
  expect_error<TargetUnavailable>("target", "GPU", [&] { kernel({}); });
}

TEST(WithoutGpu, TheDeviceTargetIsRefused) {
  EXPECT_THROW(diskless_runtime().compile(kLayer, "cuda:99"), TargetUnavailable);
  EXPECT_THROW(Buffer("cuda:99", 16), TargetUnavailable);
}

class OnGpu : public testing::Test {
 protected:
  void SetUp() override { SKIP_IF_ABSENT(absence_of("cuda")); }
};

TEST_F(OnGpu, ASplitReductionGivesTheSameBitsEveryTime) {
  // Every architecture can split it, and an f32 output shows the order of the additions.
  verify::Trial trial("gemm m=8 n=64 k=8192 tb=1 prepack=b dtype=f16 out_dtype=f32", "cuda");
  const std::vector<PlanSummary> all = plans(trial.problem(), "cuda");
  const auto split = std::ranges::find_if(all, [](const PlanSummary& plan) {
    return testing::Value(plan.name, testing::ContainsRegex("split=[3-9]"));
  });
  ASSERT_NE(split, all.end()) << "two parts add up to the same bits in either order";
  const Kernel kernel = diskless_runtime().compile_plan(trial.problem(), "cuda", split->name);
  ASSERT_EQ(trial.check(kernel).failure, "");
  const auto first = trial.output().bytes;
  for (int i = 0; i < 20; ++i) {
    trial.check(kernel);
    ASSERT_EQ(trial.output().bytes, first);
  }
}

TEST_F(OnGpu, ACallWithNoWorkspaceBorrowsOne) {
  constexpr int kDepth = 1 << 15;
  const Problem problem = Gemm{.m = 1, .n = 1, .k = kDepth};
  const std::vector<PlanSummary> all = plans(problem, "cuda");
  const auto sliced = std::ranges::find_if(
      all, [](const PlanSummary& plan) { return testing::Value(plan.name, HasSubstr("slices=")); });
  ASSERT_NE(sliced, all.end());
  const Kernel kernel = diskless_runtime().compile_plan(problem, "cuda", sliced->name);
  ASSERT_GT(kernel.workspace_size(), 0);
  const Buffer ones = uploaded("cuda", std::vector<float>(kDepth, 1));
  const Buffer direct = uploaded("cuda", std::vector<float>{0});
  const Buffer captured = uploaded("cuda", std::vector<float>{0});
  const auto call = [&](const Buffer& c, void* stream) {
    kernel({.a = ones.data(), .b = ones.data(), .c = c.data()}, {.stream = stream});
  };
  call(direct, nullptr);
  cuda::capture_timed_graph(0, [&](void* stream) { call(captured, stream); })();
  for (const Buffer& c : {direct, captured}) {
    float sum = 0;
    c.download(&sum);
    EXPECT_EQ(sum, kDepth);
  }
}

TEST_F(OnGpu, AGraphReplaysAfterTheLastHandleIsGone) {
  verify::Trial trial("conv2d x=1x64x8x8 k=64 kernel=1x1 layout=nhwc dtype=f16", "cuda");
  const verify::Trial::Placed& placed = trial.sets().front();
  Packed packed;
  std::function<double()> replay;
  {
    const Kernel kernel = diskless_runtime().compile(trial.problem(), "cuda");
    packed = kernel.pack(placed.w().pointer());
    replay = verify::make_timer(
        "cuda", {[&](void* stream) {
          kernel({.x = placed.x().pointer(), .w = packed, .y = placed.y().pointer()},
                 {.stream = stream});
        }});
  }
  EXPECT_EQ(trial.check([&](void*) { replay(); }, verify::Tolerance::of(DType::f16, "")).failure,
            "");
}

TEST_F(OnGpu, AMissDuringACaptureWorksAndPackingIsRefused) {
  verify::Trial trial(kLayer, "cuda");
  const verify::Trial::Placed& placed = trial.sets().front();
  const Packed packed = diskless_runtime().compile(kLayer, "cuda").pack(placed.w().pointer());
  const auto replay = cuda::capture_timed_graph(verify::device_of("cuda"), [&](void* stream) {
    const Kernel kernel = diskless_runtime().compile(kLayer, "cuda");
    expect_error<InvalidArgument>("stream", "captured",
                                  [&] { kernel.pack(placed.w().pointer(), stream); });
    kernel({.x = placed.x().pointer(),
            .w = packed,
            .bias = placed.bias().pointer(),
            .y = placed.y().pointer()},
           {.stream = stream});
  });
  EXPECT_EQ(trial.check([&](void*) { replay(); }, verify::Tolerance::of(DType::f16, "")).failure,
            "");
}

TEST_F(OnGpu, PackingAndUnloadingLeaveAnotherStreamsCaptureValid) {
  verify::Trial trial(kLayer, "cuda");
  const Kernel kernel = diskless_runtime().compile(kLayer, "cuda");
  const verify::Launch launch = trial.bind(kernel);
  const auto replay = cuda::capture_timed_graph(verify::device_of("cuda"), [&](void* stream) {
    diskless_runtime().compile(kLayer, "cuda").pack(trial.sets().front().w().pointer());
    launch(stream);
  });
  EXPECT_EQ(trial.check([&](void*) { replay(); }, verify::Tolerance::of(DType::f16, "")).failure,
            "");
}

TEST_F(OnGpu, QueuedCallsOutliveTheLastHandle) {
  verify::Trial trial("gemm m=2048 n=2048 k=2048", "cuda");
  const verify::Trial::Placed& placed = trial.sets().front();
  const auto queue_and_drop = [&](void*) {
    const Kernel kernel = diskless_runtime().compile(trial.problem(), "cuda");
    for (int i = 0; i < 100; ++i)
      kernel({.a = placed.x().pointer(), .b = placed.w().pointer(), .c = placed.y().pointer()});
  };
  EXPECT_EQ(trial.check(queue_and_drop, verify::Tolerance::of(DType::f32, "")).failure, "");
}

// A kernel may start before the one that produces its input has ended, and must still wait for it.
TEST_F(OnGpu, EachLayerOfAChainSeesThePreviousOutput) {
  constexpr int64_t kChannels = 64;
  constexpr std::size_t kElements = kChannels * 32 * 56 * 56;
  constexpr std::uint16_t kOne = 0x3C00;
  const Kernel add_one = diskless_runtime().compile(Conv2d{.x = {32, kChannels, 56, 56},
                                                           .k = kChannels,
                                                           .kernel = 1,
                                                           .layout = Layout::nhwc,
                                                           .dtype = DType::f16,
                                                           .bias = true},
                                                    "cuda");
  std::vector<std::uint16_t> identity(kChannels * kChannels);
  for (int64_t c = 0; c < kChannels; ++c) identity[c * kChannels + c] = kOne;
  const Packed w = add_one.pack(identity.data());
  const Buffer bias("cuda", 2 * kChannels);
  bias.upload(std::vector(kChannels, kOne).data());
  Buffer x("cuda", 2 * kElements);
  Buffer y("cuda", 2 * kElements);
  std::vector<std::uint16_t> host(kElements);
  x.upload(host.data());
  for (int layer = 0; layer < 512; ++layer) {
    add_one({.x = x.data(), .w = w, .bias = bias.data(), .y = y.data()});
    std::swap(x, y);
  }
  x.download(host.data());
  constexpr std::uint16_t k512 = 0x6000;
  EXPECT_EQ(std::ranges::count(host, k512), kElements);
}

// Without unbounded() in templates/cuda/common/ptx.cuh, NVRTC 13.0 gives this kernel wrong offsets.
TEST_F(OnGpu, TheTapOfAShortLoopDoesNotWrap) {
  const Problem problem =
      "conv2d x=2x128x3x19 k=23 kernel=3x3 dilation=1x2 pad=4,8,3,2 layout=nchw4 dtype=u8";
  sweep::Trials trials(problem, "cuda", 1);
  for (const PlanSummary& plan : plans(problem, "cuda")) {
    if (!plan.name.ends_with("split=1")) continue;
    EXPECT_EQ(trials.check(diskless_runtime().compile_plan(problem, "cuda", plan.name)).failure,
              "");
  }
}

TEST_F(OnGpu, AThreadWithNoContextCanCall) {
  verify::Trial trial(kLayer, "cuda");
  const Kernel kernel = diskless_runtime().compile(kLayer, "cuda:0");
  std::thread([&] { EXPECT_EQ(trial.check(kernel).failure, ""); }).join();
}

TEST_F(OnGpu, AMisalignedOperandIsRefusedBeforeTheLaunch) {
  const verify::Trial trial(kLayer, "cuda");
  const verify::Trial::Placed& placed = trial.sets().front();
  const Kernel kernel = diskless_runtime().compile(kLayer, "cuda");
  const Packed packed = kernel.pack(placed.w().pointer());
  expect_error<InvalidArgument>("x", "aligned to 16", [&] {
    kernel({.x = static_cast<char*>(placed.x().pointer()) + 2,
            .w = packed,
            .bias = placed.bias().pointer(),
            .y = placed.y().pointer()});
  });
}

TEST_F(OnGpu, OffsetsPast31Bits) {
  const Problem problem =
      "conv2d x=2x16x9x9 k=16 kernel=3x3 pad=1 layout=nhwc dtype=s8 x_strides=2200000000x1x144x16";
  verify::Trial trial(problem, "cuda");
  Random random = seeded_random();
  std::vector<PlanSummary> left = plans(problem, "cuda");
  for (int i = 0; i < 8; ++i) {
    EXPECT_EQ(trial.check(diskless_runtime().compile_plan(problem, "cuda", draw_plan(left, random)))
                  .failure,
              "");
  }
}

}  // namespace
}  // namespace shapejit::test
