// Measures what the cache's own work costs a caller: hits, a process's start, and unseen shapes.
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <barrier>
#include <random>
#include <thread>
#include <vector>

#include "jit/cache/disk_cache.hpp"
#include "jit/stopwatch.hpp"
#include "shapejit/shapejit.hpp"
#include "src/checking/verify/median.hpp"

namespace shapejit::bench {
namespace {

namespace fs = std::filesystem;

void report(std::string_view what, std::vector<double> seconds) {
  std::ranges::sort(seconds);
  fmt::print("{:<44} {:>8.3f} ms at the median row, {:.3f} at the worst\n", what,
             seconds.at(seconds.size() / 2) * 1e3, seconds.back() * 1e3);
}

template <class Measure>
double median_of(int rounds, const Measure& measure) {
  std::vector<double> samples(rounds);
  std::ranges::generate(samples, measure);
  return shapejit::verify::median(samples);
}

/// All the threads ask for the same kernel, and drop each handle.
template <class Given>
double seconds_per_hit(const Runtime& runtime, const Given& problem, const Target& target,
                       int threads) {
  constexpr int kHits = 200'000;
  std::barrier start(threads);
  std::vector<double> seconds(threads);
  std::vector<std::jthread> team;
  for (double& own : seconds) {
    team.emplace_back([&] {
      runtime.compile(problem, target);
      start.arrive_and_wait();
      const Stopwatch watch;
      for (int i = 0; i < kHits; ++i) runtime.compile(problem, target);
      own = watch.seconds() / kHits;
    });
  }
  team.clear();
  return std::ranges::max(seconds);
}

void memory_hits(const Target& target) {
  const Runtime runtime({.cache_dir = ""});
  const Conv2d conv{.x = {1, 64, 56, 56}, .k = 64, .kernel = 3, .pad = 1, .bias = true};
  const auto measure = [&](std::string_view what, const auto& problem) {
    fmt::print("{:<44}", fmt::format("a memory hit by {}", what));
    for (unsigned threads = 1; threads <= std::thread::hardware_concurrency(); threads *= 2) {
      fmt::print(
          " {:>8.0f} ns on {}",
          1e9 * median_of(15, [&] { return seconds_per_hit(runtime, problem, target, threads); }),
          threads);
    }
    fmt::print("\n");
  };
  measure("Gemm", Gemm{.m = 23, .n = 23, .k = 23});
  measure("Conv2d", conv);
  measure("line", Problem(conv).line());
}

/// The time of the first request for each row, in a Runtime that `prepare` may have used.
template <class Prepare, class Ask>
std::vector<double> first_requests(const std::vector<ManifestRow>& rows,
                                   const RuntimeOptions& options, const Prepare& prepare,
                                   const Ask& ask) {
  std::vector<double> seconds;
  for (const ManifestRow& row : rows) {
    seconds.push_back(median_of(5, [&] {
      const Runtime runtime(options);
      prepare(runtime, row.problem);
      const Stopwatch watch;
      const Kernel kernel = ask(runtime, row.problem);
      return watch.seconds();
    }));
  }
  return seconds;
}

void fill_with_other_entries(const fs::path& folder, int count) {
  const cache::DiskCache disk(folder, false);
  for (int i = 0; i < count; ++i)
    disk.store({{cache::Kind::planned, fmt::format("gemm m={} n=1 k=1", i), "cpu:avx2"}, "none"});
}

/// Another problem of the same type and layout, whose generic kernel has the same code.
Problem sibling_of(const Problem& problem) {
  if (const auto* transpose = problem.as<Transpose>())
    return Transpose{.shape = {3, 1001}, .dtype = transpose->dtype};
  return parse_manifest(problem.line(), {"batch=1001"}).front().problem;
}

/// Leaves this process as fresh as one that has just started.
void prewarm_in_child(const std::vector<ManifestRow>& rows, const Target& target,
                      const RuntimeOptions& options) {
  if (fork() == 0) {
    for (const ManifestRow& row : rows) Runtime(options).prewarm(row.problem, target);
    _exit(0);
  }
  int status = 0;
  wait(&status);
  if (status != 0) throw Error("", "prewarming failed");
}

void run(const std::vector<ManifestRow>& rows, const Target& target, const fs::path& folder) {
  const RuntimeOptions options{.cache_dir = folder / "alone"};
  const auto nothing = [](const Runtime& /*runtime*/, const Problem& /*problem*/) {};
  const auto compile = [&](const Runtime& runtime, const Problem& problem) {
    return runtime.compile(problem, target);
  };
  prewarm_in_child(rows, target, options);
  const Buffer starts_the_context(target.name() == "cuda" ? target : Target(), 1);
  {
    const Stopwatch watch;
    const Runtime runtime(options);
    for (const ManifestRow& row : rows) runtime.compile(row.problem, target);
    fmt::print("{:<44} {:>8.3f} ms\n", fmt::format("all {} kernels, at the start", rows.size()),
               watch.seconds() * 1e3);
  }
  const RuntimeOptions crowded{.cache_dir = folder / "crowded"};
  fs::copy(*options.cache_dir, *crowded.cache_dir, fs::copy_options::recursive);
  fill_with_other_entries(*crowded.cache_dir, 50'000);
  std::vector<double> alone;
  std::vector<double> among_others;
  for (const ManifestRow& row : rows) {
    alone.push_back(first_requests({row}, options, nothing, compile).front());
    among_others.push_back(first_requests({row}, crowded, nothing, compile).front());
  }
  report("a disk hit", alone);
  report("a disk hit among 50,000 more entries", among_others);

  // The background thread starts as usual, and then may not compile.
  const RuntimeOptions unseen{.cache_dir = folder / "generic", .on_miss = OnMiss::fail};
  for (const ManifestRow& row : rows) Runtime(unseen).prewarm_generic(row.problem, target);
  report("an unseen shape, without waiting",
         first_requests(
             rows, unseen,
             [&](const Runtime& runtime, const Problem& problem) {
               runtime.compile_generic(sibling_of(problem), target);
             },
             [&](const Runtime& runtime, const Problem& problem) {
               return runtime.compile_nowait(problem, target);
             }));
}

}  // namespace
}  // namespace shapejit::bench

int main(int argc, char** argv) {
  namespace fs = std::filesystem;
  if (argc < 2) {
    fmt::print(stderr, "usage: shapejit-cache-cost TARGET [MANIFEST [FIELD=VALUE]...]\n");
    return 2;
  }
  const fs::path folder =
      fs::temp_directory_path() / fmt::format("shapejit-bench-{:x}", std::random_device()());
  int status = 0;
  try {
    if (argc == 2) {
      shapejit::bench::memory_hits(argv[1]);
    } else {
      fmt::print("{} on {}\n", argv[2], argv[1]);
      shapejit::bench::run(shapejit::read_manifest(argv[2], {argv + 3, argv + argc}), argv[1],
                           folder);
    }
  } catch (const shapejit::Error& error) {
    fmt::print(stderr, "shapejit-cache-cost: {}\n", error.what());
    status = 1;
  }
  fs::remove_all(folder);
  return status;
}
