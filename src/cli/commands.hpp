// The tool's commands. Each returns its exit status, and main() reports what they throw.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "shapejit/shapejit.hpp"

namespace shapejit::cli {

constexpr int kDone = 0;
constexpr int kProblemFailed = 1;
constexpr int kBadUsage = 2;

struct Arguments {
  std::vector<std::string> sources;  ///< Manifests, or problem lines.
  std::vector<std::string> targets;
  std::vector<std::string> overrides;
  RuntimeOptions runtime;
  std::string dump_dir;
  int jobs = 0;
  int plans = 0;
  bool tune = false;
  bool json = false;

  /// The rows of all the sources, with the overrides applied.
  std::vector<ManifestRow> rows() const;
  Target target() const { return targets.empty() ? Target() : Target(targets.front()); }
};

int prewarm(const Arguments& arguments);
int bench(const Arguments& arguments);
int explain(const Arguments& arguments);
int info(const Arguments& arguments);

}  // namespace shapejit::cli
