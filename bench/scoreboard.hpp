#pragma once

#include <string>
#include <vector>

#include "bench/race.hpp"
#include "src/cli/output.hpp"

namespace shapejit::bench {

/// One manifest's results, printed as a table row by row. A ratio is the best peer's time over
/// ours. "At peak" is the ratio that the direct method would reach at one core's FMA peak.
class Scoreboard {
 public:
  explicit Scoreboard(std::string title);

  void add(const ManifestRow& row, const Result& result);

  /// Prints the summary, and returns it with the rows.
  cli::Json finish() const;

 private:
  std::string title_;
  cli::Json rows_ = cli::Json::array();
  int compared_ = 0;
  double ours_ = 0, theirs_ = 0, at_peak_ = 0, log_ratios_ = 0;
  double worst_ratio_ = 0;
  std::string worst_name_;
};

}  // namespace shapejit::bench
