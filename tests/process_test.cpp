// The cache among threads, forks, exits and kills.
#include <dlfcn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <latch>
#include <thread>

#include "jit/cache/folder.hpp"
#include "jit/files.hpp"
#include "src/checking/verify/trial.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

using namespace std::chrono_literals;

bool is_right(const Kernel& kernel) {
  return verify::Trial(kernel.problem(), "cpu").check(kernel).failure.empty();
}

Gemm numbered_product(int number) {
  return {.m = 1, .n = 1, .k = 1, .alpha = static_cast<double>(number)};
}

int64_t resident_bytes() {
  const std::string pages = read_file("/proc/self/statm");
  return 4096 * std::stoll(pages.substr(pages.find(' ')));
}

TEST(CacheThreads, HitsBuildsAndEvictionsAtOnceGiveEachItsOwnKernel) {
  const TempDir folder;
  const Runtime runtime({.cache_dir = folder / "cache",
                         .memory_limit = 100'000,
                         .disk_limit = 10'000,
                         .record = folder / "seen.txt",
                         .log = folder / "log",
                         .threads = 1});
  const auto ask = [&](int thread) {
    for (int i = 0; i < 1500; ++i) {
      const int number = (i % 3 == 0 ? i * thread : i / 50) % 40;
      const float one = 1;
      float product = -1;
      runtime.compile(numbered_product(number))({.a = &one, .b = &one, .c = &product});
      ASSERT_EQ(product, number);
      if (i % 100 != 0) continue;
      const Transpose transpose{.shape = {2 + i / 100 % 5, 9}};
      ASSERT_TRUE(is_right(thread % 2 == 0 ? runtime.compile_nowait(transpose)
                                           : runtime.compile_async(transpose).get()));
      ASSERT_LE(runtime.counters().memory_bytes, 100'000);
    }
  };
  {
    std::vector<std::jthread> threads;
    for (int thread = 0; thread < 6; ++thread) threads.emplace_back(ask, thread);
  }
  EXPECT_GT(runtime.counters().memory_evictions, 0);
  EXPECT_EQ(read_manifest(folder / "seen.txt").size(), 45);
}

TEST(CacheLimits, MemoryLevelsOffOverTenThousandShapes) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer keeps freed memory";
#endif
  constexpr int64_t kLimit = 32 << 20;
  const Runtime runtime({.cache_dir = "", .memory_limit = kLimit});
  const auto use_shapes = [&](int first) {
    for (int i = first; i < first + 10'000; ++i) {
      runtime.compile(Gemm{.m = 1 + i % 50, .n = 1 + i / 50, .k = 9});
      if (i % 200 == 0) runtime.compile(Transpose{.shape = {2 + i / 200, 3}});
    }
    return resident_bytes();
  };
  runtime.compile("transpose shape=99x99");
  const int64_t at_start = resident_bytes();
  const int64_t when_full = use_shapes(0);
  EXPECT_LT(when_full - at_start, kLimit * 5 / 4);
  EXPECT_LT(use_shapes(10'000) - when_full, kLimit / 8);
  EXPECT_GT(runtime.counters().memory_evictions, 10'000);
}

TEST(CacheLimits, EvictedCompiledCodeIsFreed) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "a sanitizer keeps freed memory";
#endif
  const TempDir folder;
  const Runtime runtime({.cache_dir = folder.path(), .memory_limit = 0});
  for (const char* target : {"cpu", "cuda"}) {
    if (!absence_of(target).empty()) continue;
    const auto reload = [&](int times) {
      for (int i = 0; i < times; ++i) runtime.compile("local2d x=1x1x3x3 k=1 kernel=3", target);
      return resident_bytes();
    };
    const int64_t settled = reload(500);
    EXPECT_LT(reload(5000) - settled, 2 << 20) << target;
  }
  EXPECT_GE(runtime.counters().disk_hits, 5499);
}

TEST(Hardening, ARefusalToRunCodeIsNamedByBothCpuEngines) {
  constexpr int kSetMdwe = 65;  // From Linux 6.3 on, it keeps memory from becoming executable.
  if (!passes_in_child([] { return prctl(kSetMdwe, 1, 0, 0, 0) == 0; }))
    GTEST_SKIP() << "this kernel has no PR_SET_MDWE";
  for (const char* line : {"gemm m=4 n=4 k=4", "transpose shape=8x9"}) {
    EXPECT_TRUE(passes_in_child([&] {
      prctl(kSetMdwe, 1, 0, 0, 0);
      try {
        diskless_runtime().compile(line);
      } catch (const TargetUnavailable& error) {
        return error.message().find("mprotect") != std::string::npos;
      }
      return false;
    })) << line;
  }
}

TEST(CacheLimits, TheDiskLosesWhatWasUsedLeastRecently) {
  const TempDir folder;
  const auto origin = [&](int64_t rows, std::uint64_t limit) {
    std::this_thread::sleep_for(20ms);  // Longer than a tick of the files' clock.
    return Runtime({.cache_dir = folder.path(), .disk_limit = limit})
        .compile(Transpose{.shape = {rows, 64}})
        .origin();
  };
  origin(64, 1 << 20);
  const std::uint64_t room_for_two = file_size(folder.files().at(0)) * 5 / 2;
  origin(56, room_for_two);
  EXPECT_EQ(origin(64, room_for_two), Origin::disk);
  origin(48, room_for_two);
  EXPECT_EQ(folder.files().size(), 2);
  EXPECT_EQ(origin(64, room_for_two), Origin::disk);
  EXPECT_EQ(origin(56, room_for_two), Origin::compiled);
  expect_error<CacheError>("disk_limit", "no room", [&] {
    Runtime({.cache_dir = folder.path(), .disk_limit = 10}).prewarm("transpose shape=3x5");
  });
}

TEST(Fork, AChildFinishesWhatTheParentWasCompiling) {
  const Problem problem = "local2d x=4x8x12x12 k=16 kernel=3x3";
  for (const auto delay : {0ms, 3ms, 30ms}) {
    std::latch begun(1);
    const pid_t parent = getpid();
    const Runtime runtime({.cache_dir = "", .on_event = [&](const Event& event) {
                             if (event.kind == Event::Kind::miss && getpid() == parent)
                               begun.count_down();
                           }});
    auto pending = runtime.compile_async(problem);
    begun.wait();
    std::this_thread::sleep_for(delay);
    EXPECT_TRUE(passes_in_child([&] {
      return is_right(runtime.compile(problem)) &&
             is_right(runtime.compile_async("transpose shape=9x8").get());
    }));
    EXPECT_TRUE(is_right(pending.get()));
  }
}

TEST(Fork, AChildFindsNoLockHeld) {
#if defined(__SANITIZE_ADDRESS__) && !defined(__clang__) && __GNUC__ < 16
  GTEST_SKIP() << "an older GCC's ASan can leave its own allocator locked in a child";
#endif
  const Runtime runtime({.cache_dir = "", .memory_limit = 50'000});
  const std::jthread churn([&](const std::stop_token& stop) {
    for (int i = 0; !stop.stop_requested(); ++i) runtime.compile(numbered_product(i / 4 % 20));
  });
  runtime.compile(numbered_product(0));
  for (int round = 0; round < 100; ++round) {
    ASSERT_TRUE(passes_in_child([&] {
      for (int i = 0; i < 20; ++i) runtime.compile(numbered_product(i));
      return runtime.counters().emitted > 0;
    }));
  }
}

TEST(Kill, AProcessThatDiesWhileCompilingHoldsNoOneUp) {
  const TempDir folder;
  const RuntimeOptions shared{.cache_dir = folder / "cache", .record = folder / "seen.txt"};
  std::vector<pid_t> children(8);
  for (pid_t& child : children) {
    const bool is_victim = &child == &children.front();
    child = fork();
    if (child != 0) continue;
    RuntimeOptions options = shared;
    if (is_victim) options.on_event = [](const Event& /*event*/) { raise(SIGKILL); };
    alarm(60);
    _exit(is_right(Runtime(options).compile("transpose shape=33x65")) ? 0 : 1);
  }
  for (const pid_t& child : children) {
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, &child == &children.front() ? SIGKILL : 0);
  }
  EXPECT_EQ(cache::list_files(folder / "cache").size(), 1);
  EXPECT_EQ(read_file(folder / "seen.txt"), "transpose shape=33x65 perm=1,0\n");
}

TEST(AnotherLlvm, WorksWhenLoadedAfterOurs) {
  ASSERT_TRUE(is_right(diskless_runtime().compile("transpose shape=9x9")));
  void* const other = dlopen(SHAPEJIT_SHARED_LLVM, RTLD_NOW | RTLD_GLOBAL);
  ASSERT_NE(other, nullptr) << dlerror();
  const auto first_target = reinterpret_cast<void* (*)()>(dlsym(other, "LLVMGetFirstTarget"));
  EXPECT_EQ(first_target(), nullptr);
  reinterpret_cast<void (*)()>(dlsym(other, "LLVMInitializeX86TargetInfo"))();
  EXPECT_NE(first_target(), nullptr);
  EXPECT_TRUE(is_right(diskless_runtime().compile("transpose shape=9x10")));
}

[[noreturn]] void exit_with_statics(int milliseconds) {
  static const Runtime runtime = diskless_runtime();
  static const Kernel linked = runtime.compile("transpose shape=9x9");
  static std::vector<Kernel> generic;
  for (int64_t rows = 2; rows < 200; ++rows) {
    generic.push_back(runtime.compile_nowait(Transpose{.shape = {rows, 77}}));
    runtime.compile_async(Transpose{.shape = {rows, 78}});
  }
  std::this_thread::sleep_for(std::chrono::milliseconds(milliseconds));
  alarm(4);
  std::exit(0);
}

[[noreturn]] void exit_with_cuda_statics() {
  static verify::Launch launch;
  launch = verify::Trial("gemm m=64 n=64 k=64 prepack=b", "cuda")
               .bind(diskless_runtime().compile("gemm m=64 n=64 k=64 prepack=b", "cuda"));
  launch(nullptr);
  std::exit(0);
}

TEST(ExitDeathTest, CudaHandlesInStaticsEndCleanly) {
  SKIP_IF_ABSENT(absence_of("cuda"));
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(exit_with_cuda_statics(), testing::ExitedWithCode(0), "");
}

TEST(ExitDeathTest, HandlesInStaticsAndAFullBackgroundEndPromptly) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  for (const int milliseconds : {0, 10, 40, 90})
    EXPECT_EXIT(exit_with_statics(milliseconds), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace shapejit::test
