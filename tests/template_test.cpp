// Users' own CUDA templates.
#include <limits>

#include "jit/cache/disk_cache.hpp"
#include "tests/tool.hpp"

namespace shapejit::test {
namespace {

using testing::ElementsAre;

class OwnTemplate : public ToolTest {
 protected:
  void SetUp() override { SKIP_IF_ABSENT(absence_of_nvrtc()); }

  Runtime runtime(OnMiss on_miss = OnMiss::compile) const {
    return Runtime({.cache_dir = folder / "cache", .on_miss = on_miss});
  }

  struct Pair {
    float first, second;
    char unused[12];
  };

  Target target = "cuda:sm_90";
  CudaTemplate fill{.source = R"(
struct Pair { float first, second; char unused[12]; };
extern "C" __global__ void fill_too(int* y) { *y = kCount; }
extern "C" __global__ void fill(float* y, Pair pair, short unused) {
  extern __shared__ float staged[];
  const int i = blockIdx.y * blockDim.z + threadIdx.z;
  staged[20000 + i] = kStep * i + pair.second;
  if (i < kCount) y[i] = staged[20000 + i];
})",
                    .entry = "fill",
                    .constants = {{"kCount", 3}, {"kStep", 0.5}},
                    .shared_bytes = 90'000};
};

TEST_F(OwnTemplate, GoesThroughTheCacheAndEachChangeIsAnotherKernel) {
  const Runtime first = runtime();
  EXPECT_EQ(first.compile_template(fill, target).origin(), Origin::compiled);
  EXPECT_EQ(first.compile_template(fill, target).origin(), Origin::memory);
  EXPECT_EQ(first.prewarm_template(fill, target), Origin::disk);
  EXPECT_GT(first.counters().memory_bytes, fill.source.size());

  const Runtime strict = runtime(OnMiss::fail);
  EXPECT_EQ(strict.compile_template(fill, target).origin(), Origin::disk);
  std::vector<CudaTemplate> changed(4, fill);
  changed[0].source += ' ';
  changed[1].entry = "fill_too";
  changed[2].constants["kCount"] = 4;
  changed[3].constants["kStep"] = 0.5F;
  for (const CudaTemplate& other : changed)
    EXPECT_THROW(strict.compile_template(other, target), CacheMiss);
  EXPECT_THROW(strict.compile_template(fill, "cuda:sm_80"), CacheMiss);
}

TEST_F(OwnTemplate, ConstantsKeepTheirTypesAndValues) {
  const CudaTemplate exact{
      .source = R"(static_assert(kLeast == -9223372036854775807LL - 1 && kYes && sizeof(kYes) == 1);
static_assert(kSingle == 0.1f && sizeof(kSingle) == 4 && kDouble == -0.1);
extern "C" __global__ void nothing() {})",
      .entry = "nothing",
      .constants = {{"kLeast", std::numeric_limits<int64_t>::min()},
                    {"kYes", true},
                    {"kSingle", 0.1F},
                    {"kDouble", -0.1}}};
  EXPECT_EQ(runtime().prewarm_template(exact, target), Origin::compiled);
}

TEST_F(OwnTemplate, IsRefreshedFromItsOwnEntry) {
  runtime().prewarm_template(fill, target);
  const auto file = folder.files().front();
  auto old = cache::decode(read_file(file)).value_or(cache::Entry{});
  old.key.generator = "an earlier release";
  cache::DiskCache(folder / "cache", false).store(old);
  remove(file);

  EXPECT_THAT(run("cache ls").out, HasSubstr("template entry=fill"));
  EXPECT_THAT(run("prewarm --refresh --json").counts(), ElementsAre(1, 0, 0));
  EXPECT_EQ(runtime(OnMiss::fail).compile_template(fill, target).origin(), Origin::disk);
}

TEST_F(OwnTemplate, MistakesAreNamed) {
  const auto compiling = [&](const CudaTemplate& source) {
    return [this, source] { runtime().compile_template(source, target); };
  };
  expect_error<CompileError>("", "kernel.cu(2): error: identifier \"kAbsent\" is undefined",
                             compiling({"\nconstexpr int a = kAbsent;", "f", {{"kOne", 1}}}));
  expect_error<CompileError>("entry", "no extern \"C\"",
                             compiling({"__global__ void f() {}", "f"}));
  expect_error<InvalidArgument>("entry", "identifier", compiling({fill.source, "fill<1>"}));
  expect_error<InvalidArgument>("constants", "identifier",
                                compiling({"", "f", {{"a = 1; //", 1}}}));
  expect_error<InvalidArgument>("target", "CUDA", [&] { runtime().compile_template(fill, "cpu"); });
  const CudaKernel kernel = runtime().compile_template(fill, target);
  expect_error<InvalidArgument>("arguments", "have (8, 20, 2) bytes, and these have (8, 20, 4)",
                                [&] { kernel({}, nullptr, Pair{}, 0); });
}

TEST_F(OwnTemplate, RunsOnAnyGridWithLargeSharedMemory) {
  SKIP_IF_ABSENT(absence_of("cuda"));
  std::vector<float> result(4, -1);
  const Buffer y = uploaded("cuda", result);
  const CudaKernel kernel = runtime().compile_template(fill);
  kernel({.grid = {1, 2}, .block = {1, 1, 2}}, y.data(), Pair{0, 7, {}}, short{});
  y.download(result.data());
  EXPECT_THAT(result, ElementsAre(7, 7.5, 8, -1));
}

}  // namespace
}  // namespace shapejit::test
