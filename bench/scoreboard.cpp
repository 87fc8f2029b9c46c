#include "bench/scoreboard.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <span>

namespace shapejit::bench {
namespace {

std::string ratio_text(double seconds, double our_seconds) {
  return seconds > 0 ? fmt::format("{:.2f}", seconds / our_seconds) : "-";
}

}  // namespace

Scoreboard::Scoreboard(std::string title) : title_(std::move(title)) {
  fmt::print("\n{}\n{:<26} {:>5} {:>10} {:>10} {:>6} {:>8}  default plan | best peer\n", title_,
             "row", "count", "ours, us", "peer, us", "ratio", "roofline");
}

void Scoreboard::add(const ManifestRow& row, const Result& result) {
  const std::vector<Finish>& finishes = result.finishes;
  const std::string name = row.name.empty() ? row.problem.line() : row.name;
  cli::Json& json = rows_.emplace_back(
      cli::Json{{"name", name}, {"problem", row.problem.line()}, {"count", row.count}});
  for (const OperandInfo& operand : row.problem.operands())
    json["operands"].push_back(
        {{"name", operand.name}, {"shape", operand.shape}, {"strides", operand.strides}});
  for (const Finish& finish : finishes) {
    json["times"][finish.library] = {{"seconds", finish.seconds}, {"way", finish.way}};
  }
  const Finish& ours = finishes.front();
  for (const Finish& finish : std::span(finishes).subspan(1))
    by_peer_[finish.library].add(name, row.count, ours.seconds, finish.seconds);
  const auto best =
      std::ranges::min_element(finishes.begin() + 1, finishes.end(), {}, &Finish::seconds);
  const Finish peer = best != finishes.end() ? *best : Finish{"none", "", 0};
  const double floor = result.roofline_seconds;
  fmt::print("{:<26} {:>5} {:>10.5g} {:>10.5g} {:>6} {:>8}  {} | {} {}\n", name, row.count,
             ours.seconds * 1e6, peer.seconds * 1e6, ratio_text(peer.seconds, ours.seconds),
             ratio_text(floor, ours.seconds), ours.way, peer.library, peer.way);
  if (peer.seconds > 0) {
    json["ratio"] = peer.seconds / ours.seconds;
    default_.add(name, row.count, ours.seconds, peer.seconds);
  }
  if (floor > 0) {
    json["roofline_seconds"] = floor;
    roofline_.add(name, row.count, ours.seconds, floor);
  }
  if (const auto& tuned = result.tuned) {
    json["tuned"] = {{"seconds", tuned->seconds}, {"way", tuned->way}};
    fmt::print("{:>32} {:>10.5g} {:>17} {:>8}  {}\n", "tuned", tuned->seconds * 1e6,
               ratio_text(peer.seconds, tuned->seconds), ratio_text(floor, tuned->seconds),
               tuned->way);
    if (peer.seconds > 0) tuned_.add(name, row.count, tuned->seconds, peer.seconds);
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

cli::Json Scoreboard::Tally::report(std::string_view label) const {
  const double geomean = std::exp(log_ratios / rows);
  fmt::print(
      "{:<32} {:>10.6g} {:>10.6g} {:>6.2f}  {} rows; geometric mean {:.2f}; worst {:.2f} "
      "({})\n",
      label, ours * 1e6, theirs * 1e6, theirs / ours, rows, geomean, worst_ratio, worst_name);
  return {
      {"ratio_of_sums", theirs / ours}, {"geometric_mean", geomean}, {"worst_ratio", worst_ratio}};
}

cli::Json Scoreboard::finish() const {
  cli::Json json = {{"manifest", title_}, {"rows_compared", default_.rows}};
  if (default_.rows > 0) json.update(default_.report("sum by count"));
  for (const auto& [library, tally] : by_peer_) {
    if (by_peer_.size() > 1) json["peers"][library] = tally.report("  " + library);
  }
  if (tuned_.rows > 0) json["tuned"] = tuned_.report("sum by count, tuned");
  if (roofline_.rows > 0) json["roofline"] = roofline_.report("sum by count, to the roofline");
  json["rows"] = rows_;
  return json;
}

}  // namespace shapejit::bench
