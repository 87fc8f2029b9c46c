#include "bench/scoreboard.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>

namespace shapejit::bench {
namespace {

std::string ratio_at_peak(double peer_seconds, double peak_seconds) {
  return peak_seconds > 0 ? fmt::format("{:.2f}", peer_seconds / peak_seconds) : "-";
}

}  // namespace

Scoreboard::Scoreboard(std::string title) : title_(std::move(title)) {
  fmt::print("\n{}\n{:<26} {:>5} {:>10} {:>10} {:>6} {:>8}  default plan | best peer\n", title_,
             "row", "count", "ours, us", "peer, us", "ratio", "at peak");
}

void Scoreboard::add(const ManifestRow& row, const Result& result) {
  const std::vector<Finish>& finishes = result.finishes;
  const std::string name = row.name.empty() ? row.problem.line() : row.name;
  cli::Json& json = rows_.emplace_back(
      cli::Json{{"name", name}, {"problem", row.problem.line()}, {"count", row.count}});
  for (const Finish& finish : finishes) {
    json["times"][finish.library] = {{"seconds", finish.seconds}, {"way", finish.way}};
  }
  const Finish& ours = finishes.front();
  fmt::print("{:<26} {:>5} {:>10.5g} ", name, row.count, ours.seconds * 1e6);
  const auto best =
      std::ranges::min_element(finishes.begin() + 1, finishes.end(), {}, &Finish::seconds);
  if (best == finishes.end()) {
    fmt::print("{:>10} {:>6} {:>8}  {} | none\n", "-", "-", "-", ours.way);
    return;
  }
  const double ratio = best->seconds / ours.seconds;
  json["ratio"] = ratio;
  if (result.peak_seconds > 0) json["peak_seconds"] = result.peak_seconds;
  fmt::print("{:>10.5g} {:>6.2f} {:>8}  {} | {} {}\n", best->seconds * 1e6, ratio,
             ratio_at_peak(best->seconds, result.peak_seconds), ours.way, best->library, best->way);
  default_.add(name, row.count, ours.seconds, best->seconds);
  at_peak_ += static_cast<double>(row.count) * result.peak_seconds;
  if (const auto& tuned = result.tuned) {
    json["tuned"] = {{"seconds", tuned->seconds}, {"way", tuned->way}};
    fmt::print("{:>32} {:>10.5g} {:>17.2f} {:>8}  {}\n", "tuned", tuned->seconds * 1e6,
               best->seconds / tuned->seconds, "", tuned->way);
    tuned_.add(name, row.count, tuned->seconds, best->seconds);
  }
  std::fflush(stdout);
}

void Scoreboard::Tally::add(const std::string& name, std::int64_t count, double our_seconds,
                            double peer_seconds) {
  const double ratio = peer_seconds / our_seconds;
  ours += static_cast<double>(count) * our_seconds;
  theirs += static_cast<double>(count) * peer_seconds;
  log_ratios += std::log(ratio);
  if (rows++ == 0 || ratio < worst_ratio) {
    worst_ratio = ratio;
    worst_name = name;
  }
}

cli::Json Scoreboard::Tally::report(std::string_view label, double peak_seconds) const {
  const double geomean = std::exp(log_ratios / rows);
  fmt::print(
      "{:<32} {:>10.6g} {:>10.6g} {:>6.2f} {:>8}  {} rows; geometric mean {:.2f}; worst {:.2f} "
      "({})\n",
      label, ours * 1e6, theirs * 1e6, theirs / ours, ratio_at_peak(theirs, peak_seconds), rows,
      geomean, worst_ratio, worst_name);
  return {
      {"ratio_of_sums", theirs / ours}, {"geometric_mean", geomean}, {"worst_ratio", worst_ratio}};
}

cli::Json Scoreboard::finish() const {
  cli::Json json = {{"manifest", title_}, {"rows_compared", default_.rows}};
  if (default_.rows > 0) json.update(default_.report("sum by count", at_peak_));
  if (tuned_.rows > 0) json["tuned"] = tuned_.report("sum by count, tuned", at_peak_);
  json["rows"] = rows_;
  return json;
}

}  // namespace shapejit::bench
