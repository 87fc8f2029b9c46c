#include <omp.h>

#include <chrono>
#include <map>
#include <set>

#include "src/cli/commands.hpp"
#include "src/cli/output.hpp"
#include "src/cli/progress.hpp"

namespace shapejit::cli {
namespace {

struct Job {
  Problem problem;
  Target target;
  Origin origin = Origin::compiled;
  std::string error{};
};

/// One job for each distinct kernel. Those of a missing target have failed already.
std::vector<Job> list_jobs(const Arguments& arguments) {
  const std::vector<ManifestRow> rows = arguments.rows();
  std::vector<Target> targets(arguments.targets.begin(), arguments.targets.end());
  if (targets.empty()) targets.emplace_back();

  std::vector<Job> jobs;
  std::set<std::string> seen;
  for (Target target : targets) {
    std::string error;
    try {
      target = target.architecture();
    } catch (const TargetUnavailable& missing) {
      error = missing.what();
      fmt::print(stderr, "shapejit: {}\n", error);
    }
    for (const ManifestRow& row : rows) {
      if (seen.insert(row.problem.normalized().line() + target.name()).second) {
        jobs.push_back({.problem = row.problem, .target = target, .error = error});
      }
    }
  }
  return jobs;
}

void run_jobs(const Runtime& runtime, std::vector<Job>& jobs, const Arguments& arguments) {
  // Timings must not disturb each other. The tuner compiles its own candidates in parallel.
  const int threads = arguments.tune       ? 1
                      : arguments.jobs > 0 ? arguments.jobs
                                           : omp_get_num_procs();
  Progress progress(jobs.size());
#pragma omp parallel for schedule(dynamic) num_threads(threads) if (threads > 1)
  for (Job& job : jobs) {
    std::string complaint;
    try {
      if (job.error.empty()) {
        job.origin = arguments.tune ? runtime.tune(job.problem, job.target).origin()
                                    : runtime.prewarm(job.problem, job.target);
      }
    } catch (const std::exception& error) {
      job.error = error.what();
      complaint =
          fmt::format("shapejit: {} for {}: {}", job.problem.line(), job.target.name(), job.error);
    }
#pragma omp critical
    {
      if (!complaint.empty()) progress.say(complaint);
      progress.advance();
    }
  }
}

}  // namespace

int prewarm(const Arguments& arguments) {
  const auto start = std::chrono::steady_clock::now();
  const Runtime runtime(arguments.runtime);
  if (arguments.tune && runtime.cache_dir().empty()) {
    throw CacheError("cache", "there is no folder to store the tuning in; set SHAPEJIT_CACHE_DIR");
  }
  std::vector<Job> jobs = list_jobs(arguments);
  run_jobs(runtime, jobs, arguments);
  const double seconds =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();

  std::map<Origin, int> counts;
  Json failures = Json::array();
  for (const Job& job : jobs) {
    if (job.error.empty()) {
      ++counts[job.origin];
    } else {
      failures.push_back(
          {{"problem", job.problem.line()}, {"target", job.target.name()}, {"error", job.error}});
    }
  }
  if (arguments.json) {
    // An emitted kernel is never a miss, so it counts as cached.
    fmt::print("{}", to_text({{"compiled", counts[Origin::compiled]},
                              {"cached", counts[Origin::disk] + counts[Origin::emitted]},
                              {"emitted", counts[Origin::emitted]},
                              {"failed", failures.size()},
                              {"seconds", seconds},
                              {"cache", runtime.cache_dir().string()},
                              {"failures", failures}}));
  } else {
    fmt::print(
        "{} kernels in {:.1f} s: {} compiled, {} already cached, {} need no compiler, {} failed\n",
        jobs.size(), seconds, counts[Origin::compiled], counts[Origin::disk],
        counts[Origin::emitted], failures.size());
  }
  return failures.empty() ? kDone : kProblemFailed;
}

}  // namespace shapejit::cli
