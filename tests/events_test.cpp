// Recording, the log, the callback, the counters and the names for profilers.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "jit/files.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

using testing::ElementsAre;

TEST(Record, HasEachDistinctProblemOnceAndKeepsWhatWasThere) {
  const TempDir folder;
  write_file(folder / "seen.txt", "# mine\r\ngemm m=1 n=1 k=1\r\ngemm m=2 n=2 k=2");
  for (int process = 0; process < 2; ++process) {
    const Runtime runtime(
        {.cache_dir = "", .on_miss = OnMiss::fail, .record = folder / "seen.txt"});
    for (const char* line : {"gemm m=1 n=1 k=1", "gemm m=3 n=3 k=3 ldc=3", "GEMM k=3 m=3 n=3"})
      runtime.compile(line);
    EXPECT_THROW(runtime.compile("transpose shape=2x3"), CacheMiss);
    EXPECT_THROW(runtime.compile("gemm m=1 n=1 k=1 dtype=f16 prepack=a"), UnsupportedProblem);
    runtime.compile_nowait("transpose shape=4x5");
  }
  EXPECT_EQ(read_file(folder / "seen.txt"),
            "# mine\r\ngemm m=1 n=1 k=1\r\ngemm m=2 n=2 k=2\ngemm m=3 n=3 k=3\n"
            "transpose shape=2x3 perm=1,0\ntranspose shape=4x5 perm=1,0\n");
}

TEST(Record, IsWholeAfterManyProcesses) {
  const TempDir folder;
  const Runtime inherited({.cache_dir = "", .record = folder / "seen.txt"});
  for (int child = 0; child < 8; ++child) {
    if (fork() != 0) continue;
    for (int i = 0; i < 300; ++i)
      inherited.compile(Gemm{.m = 1 + (i + 7 * child) % 300, .n = 2, .k = 3});
    _exit(0);
  }
  for (int status = 0; wait(&status) > 0;) EXPECT_EQ(status, 0);
  std::multiset<int64_t> heights;
  for (const ManifestRow& row : read_manifest(folder / "seen.txt"))
    heights.insert(row.problem.as<Gemm>()->m);
  EXPECT_EQ(heights.size(), 300);
  EXPECT_EQ(std::ranges::adjacent_find(heights), heights.end());
}

TEST(Record, APathThatCannotBeWrittenIsRefusedAtOnceAndFailsNoCallLater) {
  const TempDir folder;
  expect_error<InvalidArgument>("record", "absent/seen.txt",
                                [&] { Runtime({.record = folder / "absent/seen.txt"}); });
  expect_error<InvalidArgument>("log", "absent/log",
                                [&] { Runtime({.log = folder / "absent/log"}); });
  create_directory(folder / "going");
  const Runtime runtime({.cache_dir = "", .record = folder / "going/seen.txt"});
  remove_all(folder / "going");
  runtime.compile("gemm m=1 n=1 k=1");
  EXPECT_EQ(runtime.counters().failed, 1);
}

TEST(Events, ReachTheCallbackTheLogAndTheCounters) {
  using enum Event::Kind;
  const TempDir folder;
  const std::string line = "transpose shape=8x9 perm=1,0";
  std::vector<Event::Kind> kinds;
  double compiling = 0;
  const RuntimeOptions options{
      .cache_dir = folder / "cache", .log = folder / "log", .on_event = [&](const Event& event) {
        kinds.push_back(event.kind);
        EXPECT_EQ(event.target, "cpu:avx2");
        EXPECT_TRUE(event.kind == emitted || event.problem == line);
        if (event.kind == compiled) compiling += event.seconds;
      }};
  const Runtime runtime(options);
  for (const char* asked :
       {"transpose shape=8x9", "transpose shape=8x9", "transpose shape=8x1x9", "gemm m=1 n=1 k=1"})
    runtime.compile(asked, "cpu:avx2");
  runtime.compile_generic(line, "cpu:avx2");
  Runtime(options).compile(line, "cpu:avx2");
  EXPECT_THAT(kinds,
              ElementsAre(miss, compiled, memory_hit, memory_hit, emitted, generic, disk_hit));

  const Counters counted = runtime.counters();
  EXPECT_THAT((std::array{counted.memory_hits, counted.disk_hits, counted.emitted, counted.misses,
                          counted.compiled, counted.generic, counted.failed}),
              ElementsAre(2, 0, 1, 1, 1, 1, 0));
  EXPECT_GT(compiling, 0);
  EXPECT_EQ(counted.compile_seconds, compiling);
  const std::string log = read_file(folder / "log");
  EXPECT_EQ(std::ranges::count(log, '\n'), std::ssize(kinds));
  EXPECT_THAT(
      log, testing::ContainsRegex("shapejit: compiled +[0-9.]+ ms cpu:avx2 " + line + "  # tiled"));
}

TEST(Profilers, PerfGetsAMapOnlyOnRequest) {
  const std::filesystem::path map = fmt::format("/tmp/perf-{}.map", getpid());
  diskless_runtime().compile("gemm m=3 n=4 k=5");
  ASSERT_FALSE(exists(map));
  const Runtime runtime({.cache_dir = "", .perf_map = true});
  const auto address =
      reinterpret_cast<std::uintptr_t>(runtime.compile("gemm m=3 n=4 k=5").function());
  runtime.compile("transpose shape=8x9");
  const std::string lines = read_file(map);
  remove(map);
  EXPECT_THAT(lines, testing::MatchesRegex(
                         fmt::format("{:x} [0-9a-f]+ shapejit gemm m=3 n=4 k=5\n[0-9a-f]+ "
                                     "[0-9a-f]+ shapejit transpose shape=8x9 perm=1,0\n",
                                     address)));
}

TEST(Profilers, AGpuKernelIsNamedAfterItsProblem) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  const auto stages = listings("gemm m=30 n=40 k=50 alpha=-0.5", "cuda:sm_90");
  EXPECT_THAT(std::ranges::find(stages, "kernel.ptx", &Listing::file_name)->content,
              HasSubstr(".entry shapejit_gemm_m30_n40_k50_alpha_0_5("));
}

}  // namespace
}  // namespace shapejit::test
