#include <omp.h>

#include <atomic>
#include <csignal>
#include <map>

#include "jit/stopwatch.hpp"
#include "src/frontends/cli/jobs.hpp"
#include "src/frontends/cli/output.hpp"
#include "src/frontends/cli/progress.hpp"
#include "src/runtime/openmp_executor.hpp"

namespace shapejit::cli {
namespace {

std::atomic<int> stopping_signal = 0;

/// The first signal lets the jobs that have begun finish, and a second ends the process.
void stop_gently_on_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) { stopping_signal = signal; };
  action.sa_flags = SA_RESETHAND | SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
}

Origin run_job(const Runtime& runtime, const Job& job, const Arguments& arguments) {
  if (job.users_template) return runtime.prewarm_template(*job.users_template, job.target);
  if (job.generic) return runtime.prewarm_generic(job.line, job.target);
  if (arguments.tune) return runtime.tune(job.line, job.target, arguments.tuning).origin();
  return runtime.prewarm(job.line, job.target);
}

void run_jobs(const Runtime& runtime, std::vector<Job>& jobs, const Arguments& arguments) {
  // Timings must not disturb each other. The tuner compiles its own candidates in parallel.
  const int threads = arguments.tune       ? 1
                      : arguments.jobs > 0 ? std::min(arguments.jobs, most_openmp_threads())
                                           : omp_get_num_procs();
  Progress progress(jobs.size());
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (threads > 1)
  for (Job& job : jobs) {
    if (stopping_signal != 0) continue;
    std::string complaint;
    try {
      if (job.error.empty()) job.origin = run_job(runtime, job, arguments);
    } catch (const std::exception& error) {
      job.error = error.what();
      complaint = fmt::format("shapejit: {} for {}: {}", job.line, job.target, job.error);
    }
#pragma omp critical
    {
      if (!complaint.empty()) progress.say(complaint);
      progress.advance();
    }
  }
}

/// Many rows share a generic kernel, so only those that were compiled are counted.
int report(const Runtime& runtime, const std::vector<Job>& jobs, double seconds, bool as_json) {
  std::map<Origin, int> counts;
  int not_begun = 0;
  Json failures = Json::array();
  for (const Job& job : jobs) {
    if (!job.error.empty()) {
      failures.push_back({{"problem", job.line}, {"target", job.target}, {"error", job.error}});
    } else if (!job.origin) {
      ++not_begun;
    } else if (!job.generic || job.origin == Origin::compiled) {
      ++counts[*job.origin];
    }
  }
  const int compiled = counts[Origin::compiled];
  const int stored = counts[Origin::disk] + counts[Origin::memory];
  const int emitted = counts[Origin::emitted];
  const std::uint64_t evicted = runtime.counters().disk_evictions;
  if (as_json) {
    // An emitted kernel is never a miss, so it counts as cached.
    fmt::print("{}", to_text({{"compiled", compiled},
                              {"cached", stored + emitted},
                              {"emitted", emitted},
                              {"failed", failures.size()},
                              {"not_begun", not_begun},
                              {"evicted", evicted},
                              {"seconds", seconds},
                              {"cache", runtime.cache_dir().string()},
                              {"failures", failures}}));
  } else {
    fmt::print(
        "{} kernels in {:.1f} s: {} compiled, {} already cached, {} need no compiler, {} failed\n",
        compiled + stored + emitted + failures.size(), seconds, compiled, stored, emitted,
        failures.size());
  }
  if (evicted > 0) {
    fmt::print(stderr, "shapejit: {} kernels were evicted to keep within SHAPEJIT_DISK_LIMIT\n",
               evicted);
  }
  if (not_begun == 0) return failures.empty() ? kDone : kProblemFailed;
  fmt::print(stderr, "shapejit: stopped with {} to go; the same command goes on from here\n",
             not_begun);
  return kEndedBySignal + stopping_signal;
}

}  // namespace

int prewarm(const Arguments& arguments) {
  const Stopwatch watch;
  if (arguments.sources.empty() && !arguments.refresh)
    throw InvalidArgument("FILE", "give a manifest, or --refresh");
  const Runtime runtime(arguments.runtime);
  if ((arguments.tune || arguments.refresh) && runtime.cache_dir().empty())
    throw CacheError("cache", "there is no folder; give --cache, or set SHAPEJIT_CACHE_DIR");
  std::vector<Job> jobs = list_jobs(arguments, runtime);
  stop_gently_on_signals();
  run_jobs(runtime, jobs, arguments);
  return report(runtime, jobs, watch.seconds(), arguments.json);
}

}  // namespace shapejit::cli
