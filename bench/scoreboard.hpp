#pragma once

#include <map>
#include <string>
#include <vector>

#include "bench/race.hpp"
#include "src/frontends/cli/output.hpp"

namespace shapejit::bench {

/// One manifest's results, printed as a table row by row. A ratio is the best peer's time over
/// ours. The roofline column is the least possible time over ours.
class Scoreboard {
 public:
  explicit Scoreboard(std::string title);

  void add(const ManifestRow& row, const Result& result);

  /// Prints the summary, and returns it with the rows.
  cli::Json finish() const;

 private:
  /// The rows that have a time to compare with.
  struct Tally {
    void add(const std::string& name, std::int64_t count, double our_seconds, double peer_seconds);
    cli::Json report(std::string_view label) const;

    int rows = 0;
    double ours = 0, theirs = 0, log_ratios = 0;
    double worst_ratio = 0;
    std::string worst_name;
  };

  std::string title_;
  cli::Json rows_ = cli::Json::array();
  Tally default_, tuned_;
  Tally roofline_;
  std::map<std::string, Tally> by_peer_;
};

}  // namespace shapejit::bench
