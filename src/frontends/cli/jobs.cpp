#include "src/frontends/cli/jobs.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <tuple>

#include "src/frontends/cli/inventory.hpp"

namespace shapejit::cli {
namespace {

/// Sorted, so that all shards count the jobs alike.
class JobSet {
 public:
  void add(Job job) { jobs_.try_emplace({job.generic, job.target, job.line}, job); }

  std::vector<Job> shard(int index, int count) const {
    std::vector<Job> own;
    int number = 0;
    for (const auto& [key, job] : jobs_) {
      if (number++ % count == index % count) own.push_back(job);
    }
    return own;
  }

 private:
  std::map<std::tuple<bool, std::string, std::string>, Job> jobs_;
};

void add_rows(const Arguments& arguments, JobSet& jobs) {
  const std::vector<Source> sources = arguments.read_sources();
  std::vector<Target> targets(arguments.targets.begin(), arguments.targets.end());
  if (targets.empty()) targets.emplace_back();
  for (const Target& target : targets) {
    const std::vector<ManifestRow> rows = rows_of(sources, target);
    std::string name = target.name();
    std::string error;
    try {
      // A tuning runs on the very device that was named.
      if (const Target architecture = target.architecture(); !arguments.tune)
        name = architecture.name();
    } catch (const TargetUnavailable& missing) {
      error = missing.what();
      fmt::print(stderr, "shapejit: {}\n", error);
    }
    for (const ManifestRow& row : rows) {
      const std::string line = row.problem.normalized().line();
      jobs.add({.line = line, .target = name, .error = error});
      if (arguments.generic)
        jobs.add({.line = line, .target = name, .generic = true, .error = error});
    }
  }
}

/// Every entry, and not just the outdated ones: the list must not change as other shards work.
void add_entries(const Arguments& arguments, const Runtime& runtime, JobSet& jobs) {
  for (const Item& item : inventory(runtime.cache_dir())) {
    const cache::Key& key = item.entry.key;
    const auto is_its = [&](const Target& target) {
      return target.architecture().name() == key.target;
    };
    // A link is written anew with the code that it leads to.
    if (item.is_intact() && key.kind != cache::Kind::link &&
        (arguments.targets.empty() || std::ranges::any_of(arguments.targets, is_its)))
      jobs.add({key.problem, key.target, key.kind == cache::Kind::generic, item.users_template()});
  }
}

}  // namespace

std::vector<Job> list_jobs(const Arguments& arguments, const Runtime& runtime) {
  JobSet jobs;
  if (!arguments.sources.empty()) add_rows(arguments, jobs);
  if (arguments.refresh) add_entries(arguments, runtime, jobs);
  return jobs.shard(arguments.shard.first, arguments.shard.second);
}

}  // namespace shapejit::cli
