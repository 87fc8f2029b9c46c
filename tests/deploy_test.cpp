// The way of docs/deploying.md, and the tool's cache commands.
#include "jit/cache/disk_cache.hpp"
#include "jit/cache/hash.hpp"
#include "tests/tool.hpp"

namespace shapejit::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

class Deploy : public ToolTest {
 protected:
  nlohmann::json entries(std::string_view cache = "cache") const {
    return run(fmt::format(R"(cache ls --json --cache "$DIR/{}")", cache)).json()["entries"];
  }

  /// The stored cache of tests/data, as a user would have it after an upgrade.
  void install_old_cache() const {
    ASSERT_EQ(
        shell(R"(cp -r tests/data/cache-v1 "$DIR/cache" && chmod -R o-w "$DIR/cache")").status, 0);
  }
};

TEST_F(Deploy, RecordPrewarmInShardsMergeAndShip) {
  const std::string service = "bench 'transpose shape={5..9}x16' 'gemm m=4 n=4 k=4' --json";
  const Outcome refused = run(service, R"(SHAPEJIT_RECORD="$DIR/seen.txt" SHAPEJIT_ON_MISS=fail)");
  EXPECT_THAT(refused.err, HasSubstr("transpose shape=7x16 perm=1,0"));

  // Schedulers count from 0 or from 1.
  for (const int first : {0, 1}) {
    int compiled = 0;
    for (int shard = first; shard < first + 3; ++shard) {
      compiled +=
          run(fmt::format(
                  R"(prewarm "$DIR/seen.txt" --target cpu:avx2 --target cpu:avx512 --shard {0}/3 --cache "$DIR/{1}-{0}" --json)",
                  shard, first))
              .counts()[0];
    }
    EXPECT_EQ(compiled, 10);
  }
  EXPECT_EQ(run(R"(cache merge "$DIR"/0-* --json)").json()["copied"], 10);
  EXPECT_EQ(run(R"(cache merge "$DIR"/1-* --json)").json()["present"], 10);
  EXPECT_THAT(run(R"(prewarm "$DIR/seen.txt" --json)").counts(), ElementsAre(0, 6, 0));

  const std::string listing = R"(find "$DIR/shipped" -printf '%p %T@\n')";
  const Outcome before = shell(R"(mv "$DIR/cache" "$DIR/shipped"; )" + listing);
  const Outcome served =
      run(service, R"(SHAPEJIT_CACHE_PATH="/absent::$DIR/shipped" SHAPEJIT_ON_MISS=fail)");
  EXPECT_EQ(served.status, 0) << served.err;
  EXPECT_EQ(served.json()["rows"][0]["origin"], "disk");
  EXPECT_EQ(shell(listing).out, before.out);
  EXPECT_FALSE(exists(folder / "cache"));
}

TEST_F(Deploy, AGpuNeedsOnlyItsDriver) {
  SKIP_IF_ABSENT(absence_of("cuda"));
  ASSERT_EQ(run("prewarm 'gemm m=64 n=64 k=64 dtype=f16' --target cuda --generic").status, 0);
  const Outcome served = run(
      "bench 'gemm m=64 n=64 k=64 dtype=f16' --target cuda --generic --json",
      R"(SHAPEJIT_CACHE_PATH="$DIR/cache" SHAPEJIT_CACHE_DIR=/proc/none SHAPEJIT_NVRTC=/absent)");
  EXPECT_EQ(served.status, 0) << served.err;
  EXPECT_EQ(served.json()["rows"][1]["generic"], true);
}

TEST_F(Deploy, TuningSurvivesAMergeInEitherDirection) {
  const std::string lines = "'transpose shape=64x96' 'gemm m=70 n=70 k=70'";
  ASSERT_EQ(run(fmt::format(R"(prewarm {} --tune --tune-seconds 0.5 --cache "$DIR/tuned")", lines))
                .status,
            0);
  ASSERT_EQ(run(fmt::format(R"(prewarm {} --cache "$DIR/plain")", lines)).status, 0);
  for (const char* order : {R"("$DIR/plain" "$DIR/tuned")", R"("$DIR/tuned" "$DIR/plain")"}) {
    run("cache clear");
    ASSERT_EQ(run(fmt::format("cache merge {}", order)).status, 0);
    const auto rows =
        run(fmt::format("bench {} --json", lines), "SHAPEJIT_ON_MISS=fail").json()["rows"];
    EXPECT_EQ(rows[0]["tuned"], true);
    EXPECT_EQ(rows[1]["tuned"], true);
  }
}

TEST_F(Deploy, AStoredCacheOfFormatOneOpensWholeAndIsRefreshed) {
  SKIP_IF_ABSENT(absence_of_nvrtc());
  install_old_cache();
  EXPECT_EQ(run("cache verify --json").json()["intact"], 8);
  EXPECT_EQ(run("cache stats --json").json()["outdated"], 5);
  EXPECT_THAT(run("prewarm --refresh --json").counts(), ElementsAre(5, 1, 0));
  EXPECT_THAT(run("prewarm --refresh --json").counts(), ElementsAre(0, 5, 0));
  EXPECT_EQ(run("cache prune --outdated --json").json()["removed"], 5);

  const Runtime strict({.cache_dir = folder / "cache", .on_miss = OnMiss::fail});
  const Kernel tuned = strict.compile("transpose shape=64x96", "cpu:avx2");
  EXPECT_TRUE(tuned.is_tuned());
  EXPECT_EQ(tuned.plan(), "tiled tile=8x32");
  EXPECT_TRUE(strict.compile("gemm m=4 n=4 k=4", "cpu:avx2").is_tuned());
  EXPECT_FALSE(
      strict.compile("transpose shape=10x12", "cpu:avx2").is_tuned());  // Its plan is gone.
  EXPECT_EQ(strict.compile("transpose shape=5x6", "cuda:sm_90").origin(), Origin::disk);
  EXPECT_TRUE(strict.compile_generic("transpose shape=7x8", "cuda:sm_90").is_generic());
}

TEST_F(Deploy, CtrlCKeepsWhatWasFinished) {
  const std::string rows = "'transpose shape={2..2000}x16' -j 2 --json";
  const Outcome stopped = shell(fmt::format(
      R"sh("$TOOL" prewarm {} & until ls "$DIR"/cache/*/*.kernel >/dev/null 2>&1; do sleep 0.02; done; kill -INT $!; wait $!)sh",
      rows));
  EXPECT_EQ(stopped.status, 130);
  const int kept = stopped.counts()[0];
  EXPECT_GT(kept, 0);
  EXPECT_EQ(stopped.json()["not_begun"], 1999 - kept);
  EXPECT_EQ(run("cache verify --json").json()["intact"], kept);
  EXPECT_EQ(run("cache stats --json").json()["drafts"], 0);
}

TEST_F(Deploy, VerifyFindsDamageAndPruneRemovesOnlyThat) {
  ASSERT_EQ(run("prewarm 'transpose shape={2..6}x3'").status, 0);
  const auto all = entries();
  write_file(all[0]["file"], "");
  write_file(all[1]["file"], read_file(all[2]["file"]));
  write_file(all[3]["file"], "shapejit-entry 3\nchecksum " + cache::digest("new") + "\nnew");
  const Outcome verified = run("cache verify");
  EXPECT_EQ(verified.status, 1);
  EXPECT_THAT(verified.out,
              testing::AllOf(HasSubstr("cut short"), HasSubstr("another file"),
                             HasSubstr("later release"), HasSubstr("2 entries intact")));
  const Outcome merged = run(R"(cache merge "$DIR/cache" --cache "$DIR/other")");
  EXPECT_EQ(merged.status, 1);
  EXPECT_EQ(entries("other").size(), 2);
  EXPECT_EQ(run("cache prune --json").json()["removed"], 2);
  EXPECT_TRUE(fs::exists(all[3]["file"]));
}

TEST_F(Deploy, PruningToALimitAndClearingTouchNoFileThatIsNotOurs) {
  install_old_cache();
  const fs::path cache = folder / "cache";
  const std::string hash(32, 'a');
  const std::vector<fs::path> foreign = {
      cache / "notes.kernel", cache / "aa/notes.kernel", cache / "aa" / (hash + ".kernel.bak"),
      cache / "ab" / (hash + ".kernel"), folder / "outside" / (std::string(32, 'e') + ".kernel")};
  for (const fs::path& file : foreign) {
    create_directories(file.parent_path());
    write_file(file, "mine");
  }
  create_symlink(foreign[0], cache / "aa" / (hash + ".kernel"));
  create_directory_symlink(folder / "outside", cache / "ee");

  EXPECT_EQ(run("cache verify").status, 0);
  EXPECT_EQ(run("cache prune --limit 1.5M --json").json()["removed"], 0);
  EXPECT_EQ(run("cache prune --json", "SHAPEJIT_DISK_LIMIT=0").json()["removed"], 5);
  EXPECT_EQ(run("cache stats --json").json()["tunings"], 3);
  EXPECT_EQ(run("cache clear --json").json()["removed"], 3);
  for (const fs::path& file : foreign) EXPECT_EQ(read_file(file), "mine");
  EXPECT_TRUE(is_symlink(cache / "aa" / (hash + ".kernel")));
}

TEST_F(Deploy, ClearingUnderRunningProcessesFailsNone) {
  const Outcome outcome = shell(R"(
      for i in 1 2; do "$TOOL" bench 'transpose shape={2..9}x8' >/dev/null || echo failed >&2 & done
      for i in $(seq 30); do "$TOOL" cache clear && "$TOOL" cache verify || echo failed >&2; done; wait)");
  EXPECT_EQ(outcome.err, "");
}

TEST_F(Deploy, BadUsageNamesTheCause) {
  const std::pair<const char*, const char*> cases[] = {
      {"cache", "subcommand"},
      {"cache merge absent", "absent"},
      {"cache prune --limit lots", "such as 512M"},
      {"cache ls --cache README.md", "not a folder"},
      {"prewarm 'gemm m=1 n=1 k=1' --shard 4/3", "I/N"},
      {"prewarm 'gemm m=1 n=1 k=1' --shard 1", "I/N"},
      {"prewarm 'gemm m=1 n=1 k=1' --tune-seconds 1", "--tune"}};
  for (const auto& [arguments, words] : cases) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_THAT(outcome.err, HasSubstr(words));
  }
  for (const std::string name : {"DISK_LIMIT", "MEMORY_LIMIT", "BACKGROUND_THREADS", "PERF_MAP"})
    EXPECT_THAT(run("info", "SHAPEJIT_" + name + "=-1").err, HasSubstr(name));
  EXPECT_EQ(run("cache stats --json", "SHAPEJIT_DISK_LIMIT='3 GiB'").json()["limit"], 3LL << 30);
  EXPECT_THAT(run("bench 'gemm m=1 n=1 k=1'", "SHAPEJIT_LOG=1").err,
              HasSubstr("shapejit: emitted"));
}

}  // namespace
}  // namespace shapejit::test
