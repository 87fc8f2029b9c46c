// The times of many problems' plans on one device, which a cost model is fitted to and judged by.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "shapejit/shapejit.hpp"

namespace shapejit::bench {

struct MeasuredProblem {
  void record(const std::string& plan, double seconds);

  std::string line, target;
  std::map<std::string, double> microseconds;  ///< By the plan's name.
};

/// Times all the plans that are not hopeless.
MeasuredProblem measure_on_cpu(const Problem& problem, const Target& target);
/// A GPU has hundreds, and each takes a compiler. This times `count` of them, and adds them to
/// those that are `known`.
MeasuredProblem measure_on_gpu(const Problem& problem, const Target& target, MeasuredProblem known,
                               int count);

struct Measurements {
  static Measurements read(const std::filesystem::path& file);
  /// As JSON, with a line for each problem.
  void write(const std::filesystem::path& file) const;

  std::string device;
  /// A CPU's candidates depend on these.
  std::int64_t l1_bytes = 0, l2_bytes = 0;
  bool has_vnni = false, is_intel = false;
  std::vector<MeasuredProblem> problems;
};

}  // namespace shapejit::bench
