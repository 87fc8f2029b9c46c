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
  std::fflush(stdout);

  ours_ += static_cast<double>(row.count) * ours.seconds;
  theirs_ += static_cast<double>(row.count) * best->seconds;
  at_peak_ += static_cast<double>(row.count) * result.peak_seconds;
  log_ratios_ += std::log(ratio);
  if (compared_++ == 0 || ratio < worst_ratio_) {
    worst_ratio_ = ratio;
    worst_name_ = name;
  }
}

cli::Json Scoreboard::finish() const {
  cli::Json json = {{"manifest", title_}, {"rows_compared", compared_}};
  if (compared_ > 0) {
    const double geomean = std::exp(log_ratios_ / compared_);
    fmt::print(
        "{:<32} {:>10.6g} {:>10.6g} {:>6.2f} {:>8}  {} of {} rows; geometric mean {:.2f}; worst "
        "{:.2f} "
        "({})\n",
        "sum by count", ours_ * 1e6, theirs_ * 1e6, theirs_ / ours_,
        ratio_at_peak(theirs_, at_peak_), compared_, rows_.size(), geomean, worst_ratio_,
        worst_name_);
    json.update({{"ratio_of_sums", theirs_ / ours_},
                 {"geometric_mean", geomean},
                 {"worst_ratio", worst_ratio_}});
  }
  json["rows"] = rows_;
  return json;
}

}  // namespace shapejit::bench
