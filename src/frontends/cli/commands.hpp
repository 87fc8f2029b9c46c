// The tool's commands. Each returns its exit status, and main() reports what they throw.
#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "shapejit/shapejit.hpp"

namespace shapejit::cli {

constexpr int kDone = 0;
constexpr int kProblemFailed = 1;
constexpr int kBadUsage = 2;
constexpr int kEndedBySignal = 128;  ///< Plus its number, as shells have it.

/// A manifest's rows, or a graph.
using Source = std::variant<std::vector<ManifestRow>, Graph>;

/// Those of all the sources. A graph's are its kernels, which depend on the target.
std::vector<ManifestRow> rows_of(const std::vector<Source>& sources, const Target& target);

struct Arguments {
  std::vector<std::string> sources;  ///< Manifests or problem lines; to merge, folders.
  std::vector<std::string> targets;
  std::vector<std::string> overrides;
  RuntimeOptions runtime;
  std::string dump_dir;
  int jobs = 0;
  int plans = 0;
  std::int64_t problems = 1000;
  std::optional<std::int64_t> graphs;
  std::uint64_t seed = 1;
  std::pair<int, int> shard{0, 1};  ///< Its index, and how many there are.
  TuneOptions tuning;
  bool tune = false;
  bool generic = false;
  bool refresh = false;
  bool outdated = false;
  bool json = false;

  /// With the overrides applied. A pipe can be read only once.
  std::vector<Source> read_sources() const;
  std::vector<ManifestRow> rows() const { return rows_of(read_sources(), target()); }
  Target target() const { return targets.empty() ? Target() : Target(targets.front()); }
};

inline bool is_graph(std::string_view source) {
  return source.ends_with(".graph");
}

int prewarm(const Arguments& arguments);
int bench(const Arguments& arguments);
int verify_kernels(const Arguments& arguments);
int explain(const Arguments& arguments);
int info(const Arguments& arguments);

int cache_ls(const Arguments& arguments);
int cache_stats(const Arguments& arguments);
int cache_verify(const Arguments& arguments);
int cache_prune(const Arguments& arguments);
int cache_merge(const Arguments& arguments);
int cache_clear(const Arguments& arguments);

}  // namespace shapejit::cli
