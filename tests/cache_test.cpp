#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <latch>
#include <sstream>
#include <thread>

#include "jit/cache/disk_cache.hpp"
#include "jit/cache/folder.hpp"
#include "jit/cache/hash.hpp"
#include "jit/cache/memory_cache.hpp"
#include "jit/files.hpp"
#include "src/checking/verify/trial.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

struct Weighted {
  std::string key;
  std::size_t weight;
  std::size_t bytes() const { return weight; }
};

/// Counts builds, and gives every key the same hash.
class Memo {
 public:
  explicit Memo(std::size_t limit) : values(limit) {}

  std::shared_ptr<const Weighted> get(
      const std::string& key, const std::function<void()>& during = [] {}) {
    return values.get_or_build(key, [&] {
      ++builds;
      during();
      return std::make_shared<const Weighted>(Weighted{key, key.size()});
    });
  }

  struct Colliding {
    std::size_t operator()(std::string_view /*key*/) const { return 0; }
  };
  cache::MemoryCache<Weighted, Colliding> values;
  std::atomic<int> builds = 0;
};

TEST(MemoryCache, ComparesWholeKeys) {
  Memo memo(100);
  for (const char* key : {"a", "b", "a", "b"}) EXPECT_EQ(memo.get(key)->key, key);
  EXPECT_EQ(memo.builds, 2);
}

TEST(MemoryCache, EvictsTheLeastRecentlyUsedAndLetsItLive) {
  Memo memo(4);
  const auto evicted = memo.get("bb");
  for (const char* key : {"a", "bb", "a", "cc", "a", "cc"}) memo.get(key);
  EXPECT_EQ(memo.builds, 3);
  EXPECT_EQ(evicted.use_count(), 1);
  EXPECT_NE(memo.get("bb"), evicted);
  EXPECT_EQ(memo.get("too large").use_count(), 1);
  memo.get("bb");
  EXPECT_EQ(memo.builds, 5);
}

TEST(MemoryCache, BuildsAKeyOnceAndOutsideTheLock) {
  Memo memo(100);
  std::latch arrived(8);
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 8; ++i) {
      threads.emplace_back([&] {
        arrived.count_down();
        memo.get("slow", [&] {
          arrived.wait();
          memo.get("other");
        });
      });
    }
  }
  EXPECT_EQ(memo.builds, 2);
}

TEST(MemoryCache, AShortcutCountsAsAUseAndGoesWithItsValue) {
  const std::string a(1000, 'a');
  const std::string b(1000, 'b');
  Memo memo(3000);
  for (const std::string& key : {a, b}) {
    memo.get(key);
    memo.values.add_shortcut(key.substr(0, 1), key);
  }
  const std::weak_ptr<const Weighted> unused = memo.values.follow("b");
  EXPECT_EQ(unused.lock()->key, b);
  memo.get("tick");
  EXPECT_EQ(memo.values.follow("a")->key, a);
  memo.get(std::string(1000, 'c'));
  EXPECT_TRUE(unused.expired());
  EXPECT_EQ(memo.values.follow("b"), nullptr);
  memo.values.replace(a, std::make_shared<Weighted>("other", 1));
  EXPECT_EQ(memo.values.follow("a"), nullptr);
}

TEST(MemoryCache, AReplacementOutlastsABuildUnderWay) {
  Memo memo(100);
  memo.get("a", [&] { memo.values.replace("a", std::make_shared<Weighted>("tuned", 1)); });
  EXPECT_EQ(memo.get("a")->key, "tuned");
}

TEST(MemoryCache, ForgetsAFailure) {
  Memo memo(100);
  EXPECT_THROW(memo.get("a", [] { throw std::runtime_error("no"); }), std::runtime_error);
  EXPECT_EQ(memo.get("a")->key, "a");
}

cache::Entry sample_entry() {
  return {{cache::Kind::planned, "gemm m=1 n=1 k=1", "cpu:avx2", "f00d"},
          "some plan",
          "LLVM 19",
          {"a\n\0b"s, ""}};
}

TEST(EntryFormat, IsTheDocumentedOne) {
  const std::string body =
      "kind planned\nproblem gemm m=1 n=1 k=1\ntarget cpu:avx2\ngenerator f00d\nplan some plan\n"
      "compiler LLVM 19\n"
      "object 4\na\n\0bobject 0\n"s;
  const std::string file = "shapejit-entry 1\nchecksum " + cache::digest(body) + "\n" + body;
  EXPECT_EQ(cache::encode(sample_entry()), file);
  EXPECT_EQ(cache::decode(file), sample_entry());
  EXPECT_EQ(cache::digest(""), "99aa06d3014798d86001c324468d497f");
}

TEST(EntryFormat, AnyCutOrFlippedByteIsCaught) {
  const std::string file = cache::encode(sample_entry());
  for (std::size_t i = 0; i < file.size(); ++i) {
    EXPECT_FALSE(cache::decode(file.substr(0, i))) << i;
    std::string flipped = file;
    flipped[i] ^= 1;
    EXPECT_FALSE(cache::decode(flipped)) << i;
  }
}

TEST(DiskCache, NeverServesAnotherKey) {
  const TempDir folder;
  const cache::DiskCache disk(folder.path(), false);
  const cache::Entry entry = sample_entry();
  disk.store(entry);
  EXPECT_EQ(disk.find(entry.key), entry);
  for (const auto part : {&cache::Key::problem, &cache::Key::target, &cache::Key::generator}) {
    cache::Key other = entry.key;
    other.*part += "x";
    fs::create_directories(disk.path_of(other).parent_path());
    fs::copy_file(disk.path_of(entry.key), disk.path_of(other));
    EXPECT_FALSE(disk.find(other));
  }
}

TEST(DiskCache, LevelsOffAtItsLimitOverTenThousandEntries) {
  const TempDir folder;
  const cache::DiskCache disk(folder.path(), false);
  constexpr double kLimit = 1 << 20;
  cache::Entry entry = sample_entry();
  for (int i = 0; i < 10'000; ++i) {
    entry.key.problem = fmt::format("gemm m={} n=1 k=1", i);
    entry.objects = {std::string(i % 400, 'x')};
    disk.store(entry);
    // Trimming after every entry, as a Runtime does, could only keep it smaller.
    if (i % 20 != 0) continue;
    cache::trim_around(disk.path_of(entry.key), kLimit);
    ASSERT_EQ(disk.find(entry.key), entry);
  }
  double bytes = 0;
  for (const fs::path& file : folder.files()) bytes += static_cast<double>(file_size(file));
  EXPECT_NEAR(bytes / kLimit, 1, 0.1);
}

class CachedKernels : public testing::Test {
 protected:
  /// Gets the kernel in a new Runtime, checks its result, and tells where it came from.
  Origin origin_with(const RuntimeOptions& options) const {
    const Kernel kernel = Runtime(options).compile(problem);
    EXPECT_EQ(verify::Trial(problem, "cpu").check(kernel).failure, "");
    return kernel.origin();
  }
  Origin origin() const { return origin_with({.cache_dir = folder.path()}); }

  TempDir folder;
  Problem problem = "transpose shape=1x11x4x5 from=nchw to=nchw8";
};

TEST_F(CachedKernels, ComeFromTheCompilerThenMemoryThenDisk) {
  const Runtime runtime({.cache_dir = folder.path()});
  EXPECT_EQ(runtime.compile(problem).origin(), Origin::compiled);
  EXPECT_EQ(runtime.compile(problem.line() + " dtype=s32 align=4").origin(), Origin::memory);
  EXPECT_EQ(origin(), Origin::disk);
  EXPECT_EQ(folder.files().size(), 1);
}

TEST_F(CachedKernels, EmittedCodeIsNeitherStoredNorAMiss) {
  problem = "conv2d x=1x8x8x8 k=8 kernel=3x3";
  EXPECT_EQ(origin_with({.cache_dir = folder.path(), .on_miss = OnMiss::fail}), Origin::emitted);
  EXPECT_THAT(folder.files(), testing::IsEmpty());
}

TEST_F(CachedKernels, AMissCanBeAnErrorThatCarriesTheLine) {
  const Runtime strict({.cache_dir = folder.path(), .on_miss = OnMiss::fail});
  expect_error<CacheMiss>("", problem.line(), [&] { strict.compile(problem); });
  try {
    strict.compile(problem, "cpu:avx2");
  } catch (const CacheMiss& miss) {
    EXPECT_EQ(miss.line() + " for " + miss.target(), problem.line() + " for cpu:avx2");
  }
  EXPECT_EQ(strict.prewarm(problem), Origin::compiled);
  EXPECT_EQ(strict.prewarm(problem), Origin::disk);
  EXPECT_EQ(strict.compile(problem).origin(), Origin::disk);
}

TEST_F(CachedKernels, EachFieldAndTargetHasItsOwnKernel) {
  const Runtime runtime = diskless_runtime();
  const auto rows = parse_manifest(
      "conv2d x={1,2}x4x6x{6,7} k=4 kernel={2,2x3} flip={0,1} pad={0,1}x1 bias={0,1} out_dtype=f32 "
      "act={none,relu}\n"
      "gemm m={2,3} n=2 k=2 ta={0,1} tb={0,1} lda={3,4} alpha={1,2} beta={0,2}\n"
      "gemm m=2 n=2 k=2 lda=9\ngemm m=2 n=2 k=2 ldb=9\ngemm m=2 n=2 k=2 ldc=9");
  for (int round = 0; round < 2; ++round) {
    for (const ManifestRow& row : rows) {
      for (const Target target : {"cpu:avx2", "cpu:avx512"}) {
        const Kernel kernel = runtime.compile(row.problem, target);
        EXPECT_EQ(kernel.problem().line(), row.problem.normalized().line());
        EXPECT_EQ(kernel.target().name(), target.name());
        EXPECT_EQ(kernel.origin(), round == 0 ? Origin::emitted : Origin::memory);
      }
    }
  }
  expect_error<InvalidProblem>("m", "", [&] { runtime.compile(Gemm{.m = -1}); });
  EXPECT_EQ(runtime.compile(std::string(2000, ' ') + "gemm m=9 n=9 k=9").problem().line(),
            "gemm m=9 n=9 k=9");
  EXPECT_EQ(runtime.compile(std::string(2000, ' ') + "gemm m=9 n=9 k=8").problem().line(),
            "gemm m=9 n=9 k=8");
}

TEST_F(CachedKernels, NoFieldIsLeftOutOfAKey) {
  const std::string layer = "x=2x4x6x6 k=4 kernel=3x3";
  const std::string other_layer =
      "x=2x4x6x7 k=8 kernel=3x2 stride=2 pad=1 groups=2 flip=1 align=64 x_strides=288x72x12x2 "
      "y_strides=128x32x8x2";
  const std::string epilogue = " bias=1 residual=1 act=relu math=tf32 dtype=f16 out_dtype=f16";
  const std::pair<std::string, std::string> changes[] = {
      {"conv2d " + layer,
       other_layer + epilogue + " dilation=2 layout=nhwc w_layout=ohwi per_sample=1 algo=direct"},
      {"gemm m=3 n=3 k=3 batch=2",
       "m=2 n=2 k=2 ta=1 tb=1 lda=4 ldb=4 ldc=4 alpha=2 beta=2 batch=3 stride_a=0 stride_b=0 "
       "stride_c=99 prepack=b align=64" +
           epilogue},
      {"local2d " + layer, other_layer + epilogue},
      {"local2d_backward_data " + layer, other_layer},
      {"local2d_backward_weights " + layer, other_layer},
      {"transpose shape=2x3x4",
       "shape=2x3x5 perm=0,2,1 x_strides=24,8,2 y_strides=12,4,2 dtype=u8 align=64"},
      {"transpose shape=2x3x4x5 from=nchw to=nhwc", "from=nchw8 to=nchw4"}};
  // A miss names the problem that was asked for, and compiles nothing.
  const auto served = [](const Runtime& runtime, const Problem& asked) {
    try {
      return runtime.compile(asked).problem().line();
    } catch (const UnsupportedProblem&) {
      return asked.normalized().line();
    } catch (const CacheMiss& miss) {
      return miss.line();
    }
  };
  for (const auto& [base, fields] : changes) {
    const Runtime runtime({.cache_dir = folder.path(), .on_miss = OnMiss::fail});
    runtime.prewarm(base);
    runtime.compile(Problem(base));
    std::istringstream words(fields);
    for (std::string change; words >> change;) {
      const Problem changed = parse_manifest(base, {change}).front().problem;
      EXPECT_NE(changed.normalized().line(), Problem(base).normalized().line()) << change;
      EXPECT_EQ(served(runtime, changed), changed.normalized().line());
    }
  }
}

TEST_F(CachedKernels, AKilledWritersDraftIsRemovedOnceStale) {
  const fs::path stem = folder / "aa" / (std::string(32, 'a') + ".kernel");
  const fs::path live = stem.string() + ".0123456789abcdef.tmp";
  const fs::path foreign = stem.string() + ".tmp";
  create_directory(stem.parent_path());
  for (const fs::path& file : {live, foreign}) write_file(file, "half");
  for (int writer = 0; writer < 2; ++writer) {
    EXPECT_FALSE(passes_in_child([&] {
      const rlimit limit{100, 100};
      const rlimit no_core{};
      return setrlimit(RLIMIT_CORE, &no_core) == 0 && setrlimit(RLIMIT_FSIZE, &limit) == 0 &&
             origin() == Origin::compiled;
    }));
  }
  ASSERT_EQ(folder.files().size(), 4);
  for (const fs::path& file : folder.files()) {
    if (file != live)
      last_write_time(file, fs::file_time_type::clock::now() - std::chrono::hours(1));
  }
  EXPECT_EQ(origin(), Origin::compiled);
  EXPECT_THAT(folder.files(),
              testing::AllOf(testing::SizeIs(3), testing::IsSupersetOf({live, foreign})));
}

TEST_F(CachedKernels, ARenameThatFailsLeavesNoDraft) {
  origin();
  const fs::path file = folder.files().at(0);
  remove(file);
  create_directory(file);
  EXPECT_EQ(origin(), Origin::compiled);
  EXPECT_THAT(folder.files(), testing::IsEmpty());
}

TEST_F(CachedKernels, AReadOnlyFolderServesHitsAndFailsNoMiss) {
  origin();
  fs::permissions(folder.path(), fs::perms(0555));
  EXPECT_TRUE(passes_in_child([&] {
    constexpr uid_t kNobody = 65534;
    if (geteuid() == 0 && setuid(kNobody) != 0) return false;
    const Runtime runtime({.cache_dir = folder.path()});
    return runtime.compile(problem).origin() == Origin::disk &&
           runtime.compile("transpose shape=3x4").origin() == Origin::compiled &&
           runtime.compile("transpose shape=3x4").origin() == Origin::memory;
  }));
  fs::permissions(folder.path(), fs::perms::owner_all);
}

TEST_F(CachedKernels, AMovedFolderStillHits) {
  origin_with({.cache_dir = folder / "a"});
  fs::rename(folder / "a", folder / "b");
  EXPECT_EQ(origin_with({.cache_dir = folder / "b"}), Origin::disk);
}

TEST_F(CachedKernels, ADamagedEntryIsRebuilt) {
  origin();
  const fs::path file = folder.files().at(0);
  std::string flipped = read_file(file);
  flipped[flipped.size() / 2] ^= 1;
  for (const std::string& damaged : {""s, flipped.substr(0, flipped.size() / 2), flipped}) {
    write_file(file, damaged);
    EXPECT_EQ(origin(), Origin::compiled);
    EXPECT_EQ(origin(), Origin::disk);
  }
}

TEST_F(CachedKernels, AnIntactEntryThatWillNotLoadIsRebuilt) {
  origin();
  const fs::path file = folder.files().at(0);
  cache::Entry entry = cache::decode(read_file(file)).value_or(cache::Entry{});
  for (const std::vector<std::string>& objects : {std::vector{"not ELF"s}, {}}) {
    entry.objects = objects;
    write_file(file, cache::encode(entry));
    EXPECT_EQ(origin(), Origin::compiled);
    EXPECT_EQ(origin(), Origin::disk);
  }
}

TEST_F(CachedKernels, AnUnusableFolderFailsOnlyPrewarm) {
  write_file(folder / "file", "");
  const RuntimeOptions options{.cache_dir = folder / "file" / "cache"};
  EXPECT_EQ(origin_with(options), Origin::compiled);
  expect_error<CacheError>("cache", "cannot create", [&] { Runtime(options).prewarm(problem); });
  expect_error<CacheError>("cache", "SHAPEJIT_CACHE_DIR",
                           [&] { diskless_runtime().prewarm(problem); });
}

TEST_F(CachedKernels, AFullDiskLeavesNothingHalfWritten) {
  EXPECT_TRUE(passes_in_child([&] {
    const rlimit limit{100, 100};
    std::signal(SIGXFSZ, SIG_IGN);
    return setrlimit(RLIMIT_FSIZE, &limit) == 0 && origin() == Origin::compiled;
  }));
  EXPECT_THAT(folder.files(), testing::IsEmpty());
}

TEST_F(CachedKernels, AFolderThatAnyoneMayWriteNeedsTrust) {
  origin();
  fs::permissions(folder.path(), fs::perms::all);
  EXPECT_EQ(origin(), Origin::compiled);
  EXPECT_EQ(origin_with({.cache_dir = folder.path(), .trust_shared_cache = true}), Origin::disk);
}

TEST_F(CachedKernels, AHandleWorksAfterEviction) {
  const Runtime runtime({.cache_dir = folder.path(), .memory_limit = 0});
  const Kernel first = runtime.compile(problem);
  EXPECT_EQ(runtime.compile(problem).origin(), Origin::disk);
  EXPECT_EQ(verify::Trial(problem, "cpu").check(first).failure, "");
}

}  // namespace
}  // namespace shapejit::test
