#include "tests/tool.hpp"

namespace shapejit::test {
namespace {

constexpr std::string_view kNetworks = "bench/workloads/resnet50.txt bench/workloads/vgg16.txt";
constexpr std::string_view kOnTensorCores =
    "--set dtype=f16 --set layout=nhwc --set bias=1 --set act=relu";
constexpr int kLayers = 32;

class Tool : public ToolTest {
 protected:
  /// Prewarms both networks, and runs them in a second process that may not compile.
  void expect_main_job_works(std::string_view options, std::string_view origin) const {
    const Outcome prewarm = run(fmt::format("prewarm {} {} --json", kNetworks, options));
    ASSERT_EQ(prewarm.status, 0) << prewarm.err;
    const Outcome bench = run(fmt::format("bench {} {} --json", kNetworks, options),
                              "SHAPEJIT_ON_MISS=fail SHAPEJIT_NVRTC=/absent");
    ASSERT_EQ(bench.status, 0) << bench.err;
    const nlohmann::json rows = bench.json()["rows"];
    ASSERT_EQ(rows.size(), kLayers);
    for (const auto& row : rows) EXPECT_EQ(row["origin"], origin) << row;
  }
};

TEST_F(Tool, PrewarmedNetworksRunOnTheCpuWithNoCompiler) {
  expect_main_job_works("", "emitted");
}

TEST_F(Tool, PrewarmedNetworksRunOnTheGpuWithNoCompiler) {
  SKIP_IF_ABSENT(absence_of("cuda"));
  expect_main_job_works(fmt::format("--target cuda {}", kOnTensorCores), "disk");
}

TEST_F(Tool, TuningIsStoredForLaterProcesses) {
  const std::string line = "'conv2d x=1x16x20x20 k=32 kernel=3 pad=1'";
  ASSERT_EQ(run(fmt::format("prewarm {} --tune", line)).status, 0);
  EXPECT_THAT(run(fmt::format("bench {} --json", line)).out, HasSubstr("\"disk\""));
}

TEST_F(Tool, PrewarmsForGpusItDoesNotHaveAndOnlyOnce) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  const auto command = fmt::format("prewarm {} {} --target cuda:sm_80 --target cuda:sm_90 --json",
                                   kNetworks, kOnTensorCores);
  EXPECT_THAT(run(command).counts(), testing::ElementsAre(2 * kLayers, 0, 0));
  const Outcome again = run(command, "SHAPEJIT_NVRTC=/absent");
  EXPECT_THAT(again.counts(), testing::ElementsAre(0, 2 * kLayers, 0));
  EXPECT_EQ(again.err, "");

  const Outcome missing = run(command + " --set batch=2", "SHAPEJIT_NVRTC=/absent");
  EXPECT_EQ(missing.status, 1);
  EXPECT_THAT(missing.err, HasSubstr("no NVRTC"));
}

TEST_F(Tool, PrewarmBuildsTheRestWhenOneRowFails) {
  write_file(
      folder / "net.txt",
      "transpose shape=5x6\nconv2d x=1x1x1x1 k=1 kernel=1 dtype=f16\ntranspose shape=5x1x6\n");
  const Outcome outcome = run(R"(prewarm "$DIR/net.txt" -j 3 --json --cache "$DIR/other")");
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.counts(), testing::ElementsAre(1, 0, 1));
  EXPECT_THAT(outcome.err, HasSubstr("dtype"));
  EXPECT_THAT(run(R"(info --cache "$DIR/other")").out, HasSubstr("1 entries"));
}

TEST_F(Tool, EightProcessesShareOneColdEntry) {
  const Outcome outcome = shell(
      R"(for i in 1 2 3 4 5 6 7 8; do "$TOOL" bench 'transpose shape=33x65' || echo failed >&2 & done; wait)");
  EXPECT_EQ(outcome.err, "");
  EXPECT_EQ(folder.files().size(), 3);  // With the two that hold the output.
}

TEST_F(Tool, DrawsProgressOnlyOnATerminal) {
  EXPECT_EQ(run("prewarm 'transpose shape=5x6'").err, "");
  if (shell("command -v script").status != 0) GTEST_SKIP() << "no script(1) to provide a terminal";
  EXPECT_THAT(
      shell(R"(script -qc '"$TOOL" prewarm bench/workloads/vgg16.txt' /dev/null </dev/null)").out,
      HasSubstr("####] 9/9"));
}

TEST_F(Tool, BadUsageIsStatusTwoWithTheCause) {
  write_file(folder / "bad.txt", "transpose shape=5x6\ngemm m=1\n");
  const std::pair<const char*, const char*> cases[] = {
      {"", "subcommand"},
      {"prewarm", "FILE"},
      {"prewarm absent.txt", "absent.txt"},
      {R"(prewarm "$DIR/bad.txt")", "bad.txt:2: n: is missing"},
      {"prewarm bench/workloads/vgg16.txt --target tpu", "tpu"},
      {"prewarm bench/workloads/vgg16.txt -j 0", "jobs"},
      {"bench bench/workloads/vgg16.txt --set colour=red", "colour"},
      {"explain bench/workloads/vgg16.txt", "one problem"},
  };
  for (const auto& [arguments, words] : cases) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
  EXPECT_FALSE(std::filesystem::exists(folder / "cache"));
  EXPECT_THAT(run("info", "SHAPEJIT_ON_MISS=maybe").err, HasSubstr("SHAPEJIT_ON_MISS"));
}

TEST_F(Tool, AMissingGpuIsOneClearError) {
  for (const char* command : {"bench", "prewarm"}) {
    const Outcome outcome =
        run(fmt::format("{} {} --target cuda", command, kNetworks), "CUDA_VISIBLE_DEVICES=");
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.err,
                testing::MatchesRegex("shapejit: target: [^\n]*(GPU|CPU-only)[^\n]*\n"));
  }
}

TEST_F(Tool, AnOlderCpuGetsWhatItCanRunOrAClearError) {
#ifdef __SANITIZE_ADDRESS__
  GTEST_SKIP() << "the emulator cannot run a sanitized program";
#endif
  if (shell("command -v qemu-x86_64").status != 0) GTEST_SKIP() << "no qemu-x86_64 to emulate one";
  const std::string_view layer =
      "bench 'conv2d x=1x9x8x8 k=9 kernel=3x3 act=gelu' 'transpose shape=9x9' --json";
  const Outcome no_avx2 = run(layer, "qemu-x86_64 -cpu Nehalem");
  EXPECT_EQ(no_avx2.status, 1);
  EXPECT_THAT(no_avx2.err, HasSubstr("lacks AVX2"));
  EXPECT_EQ(
      run("prewarm 'transpose shape=9x9' --target cpu:avx2", "qemu-x86_64 -cpu Nehalem").status, 0);

  const Outcome avx2 = run(layer, "qemu-x86_64 -cpu Haswell");
  EXPECT_EQ(avx2.status, 0) << avx2.err;
  EXPECT_EQ(avx2.json()["target"], "cpu:avx2");
  EXPECT_THAT(run(fmt::format("{} --target cpu:avx512", layer), "qemu-x86_64 -cpu Haswell").err,
              HasSubstr("lacks avx512"));
}

TEST_F(Tool, OneAllowedCpuMeansOneWorker) {
  if (shell("command -v taskset").status != 0) GTEST_SKIP() << "no taskset to restrict the CPUs";
  // OpenMP then prints a line for each thread of a team of several.
  const auto workers = [&](const std::string& prefix) {
    const Outcome outcome = run("bench 'gemm m=300 n=300 k=300'",
                                "OMP_DISPLAY_AFFINITY=true OMP_AFFINITY_FORMAT=worker%n " + prefix);
    return (outcome.out + outcome.err).find("worker1") == std::string::npos ? 1 : 2;
  };
  EXPECT_EQ(workers("OMP_NUM_THREADS=2"), 2);
  EXPECT_EQ(workers("OMP_NUM_THREADS=1"), 1);
  EXPECT_EQ(workers(fmt::format("env -u OMP_NUM_THREADS taskset -c {}", sched_getcpu())), 1);
}

TEST_F(Tool, WorksBesideAnotherLlvm) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer's library must be loaded first";
#endif
  const Outcome outcome = run("bench 'transpose shape=9x9'", "LD_PRELOAD=" SHAPEJIT_SHARED_LLVM);
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Tool, WorksWithNoHome) {
  const Outcome outcome =
      run("bench 'transpose shape=5x6'", "env -u HOME -u XDG_CACHE_HOME -u SHAPEJIT_CACHE_DIR");
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST_F(Tool, BenchKeepsANameAsText) {
  write_file(folder / "net.txt", "gemm m=2 n=2 k=2 name=a\"\\{}%s\n");
  const Outcome outcome = run(R"(bench "$DIR/net.txt" --json --plans 2)");
  EXPECT_EQ(outcome.json()["rows"][0]["name"], "a\"\\{}%s");
  EXPECT_GT(outcome.json()["rows"][0]["seconds"], 0);
}

TEST_F(Tool, ExplainGivesThePlanAndDumpsTheCode) {
  const Outcome conv =
      run(R"(explain 'conv2d x=1x64x56x56 k=64 kernel=3x3 pad=1' --dump "$DIR/x86")");
  EXPECT_THAT(conv.out, testing::ContainsRegex("plan +winograd"));
  EXPECT_GT(std::filesystem::file_size(folder / "x86/kernel.bin"), 1000);
  run(R"(explain 'transpose shape=64x64' --dump "$DIR/orc")");
  EXPECT_THAT(read_file(folder / "orc/kernel0.ll"), HasSubstr("shufflevector"));
}

}  // namespace
}  // namespace shapejit::test
