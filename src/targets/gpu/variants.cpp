#include "src/targets/gpu/variants.hpp"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <set>

#include "src/targets/gpu/product_plans.hpp"

namespace shapejit::gpu {
namespace {

constexpr double kNever = std::numeric_limits<double>::infinity();

/// The plans of one route at one extent, fastest first.
using Ranking = std::vector<Variant>;

Ranking ranked(Plans plans, const std::string& copied, int64_t home) {
  std::multimap<double, Variant> by_time;
  for (auto& any : plans) {
    if (const auto plan = std::dynamic_pointer_cast<const TemplatePlan>(
            std::shared_ptr<const Plan>(std::move(any))))
      by_time.emplace(plan->estimated_seconds(), Variant{plan, copied, home});
  }
  Ranking ranking;
  for (const auto& [seconds, variant] : by_time) ranking.push_back(variant);
  return ranking;
}

/// The candidates, and their estimates at each probe.
class Table {
 public:
  Table(const RunTimeExtent& extent, const VaryingProduct& product) : extent_(extent) {
    for (const auto& probe : extent.probes) products_.push_back(product.at(probe.extent));
    fastest_.assign(products_.size(), kNever);
  }

  /// False if it serves no probe.
  bool add(const Variant& variant) {
    if (!names_.insert(variant.plan->name() + variant.copied).second) return true;
    Row row{variant, {}};
    for (std::size_t i = 0; i < products_.size(); ++i) {
      const auto plan = variant.plan_for(products_[i]);
      row.seconds.push_back(plan ? plan->estimated_seconds() : kNever);
      fastest_[i] = std::min(fastest_[i], row.seconds.back());
    }
    rows_.push_back(row);
    return std::ranges::min(row.seconds) < kNever;
  }

  /// Grows the set while that pays for a compile.
  std::vector<Variant> best_few() const {
    constexpr std::size_t kMostVariants = 4;
    constexpr double kGainOfACompile = 1.04;
    Set chosen;
    while (chosen.size() < kMostVariants && !rows_.empty()) {
      Set larger = chosen;
      larger.push_back(&rows_.front());
      improve(larger);
      if (cost(larger) * kGainOfACompile >= cost(chosen)) break;
      chosen = larger;
    }
    const auto typical =
        std::ranges::find(extent_.probes, extent_.typical, &RunTimeExtent::Probe::extent);
    std::ranges::stable_sort(
        chosen, {}, [&](const Row* row) { return row->seconds[typical - extent_.probes.begin()]; });
    std::vector<Variant> variants;
    for (const Row* row : chosen) variants.push_back(row->variant);
    return variants;
  }

 private:
  struct Row {
    Variant variant;
    std::vector<double> seconds;
  };
  using Set = std::vector<const Row*>;

  /// The cube makes one very slow extent count for more than several that are a little slow.
  double cost(const Set& set) const {
    double sum = 0;
    for (std::size_t i = 0; i < products_.size(); ++i) {
      double seconds = kNever;
      for (const Row* row : set) seconds = std::min(seconds, row->seconds[i]);
      if (seconds == kNever) return kNever;
      const double regret = seconds / fastest_[i];
      sum += extent_.probes[i].weight * regret * regret * regret;
    }
    return sum;
  }

  /// Replaces one member at a time, the newest first, until none can be bettered.
  void improve(Set& set) const {
    double least = cost(set);
    for (bool has_changed = true; std::exchange(has_changed, false);) {
      for (std::size_t place = set.size(); place-- > 0;) {
        for (const Row& row : rows_) {
          const Row* const replaced = std::exchange(set[place], &row);
          if (const double now = cost(set); now < least) {
            least = now;
            has_changed = true;
          } else {
            set[place] = replaced;
          }
        }
      }
    }
  }

  const RunTimeExtent& extent_;
  std::vector<SharedProduct> products_;
  std::vector<double> fastest_;
  std::vector<Row> rows_;
  std::set<std::string> names_;
};

std::vector<Ranking> rankings_at(int64_t extent, const VaryingProduct& varying,
                                 AddPlans add_plans) {
  const SharedProduct product = varying.at(extent);
  std::vector<Ranking> rankings;
  Plans direct;
  add_plans(product, direct);
  rankings.push_back(ranked(std::move(direct), "", extent));
  for (const Route& route : Route(product).with_aligned_copies()) {
    Plans aligned;
    add_tiled_plans(Route(route.product()), aligned);
    rankings.push_back(ranked(std::move(aligned), route.copied(), extent));
  }
  return rankings;
}

/// In the order of their fastest plans, so that the first is likely to be the exact kernel's.
std::vector<std::string> formats_of(const std::vector<Ranking>& rankings,
                                    const SharedProduct& product) {
  std::multimap<double, std::string> by_time;
  for (const Ranking& ranking : rankings) {
    std::set<std::string> seen;
    for (const Variant& variant : ranking) {
      const std::string format = variant.plan->packed_format();
      const auto plan = seen.contains(format) ? nullptr : variant.plan_for(product);
      if (!plan) continue;
      seen.insert(format);
      by_time.emplace(plan->estimated_seconds(), format);
    }
  }
  std::vector<std::string> formats;
  for (const auto& [seconds, format] : by_time) formats.push_back(format);
  return formats;
}

}  // namespace

std::unique_ptr<Plan> Variant::plan_for(const SharedProduct& product) const {
  if (copied.empty()) return plan->resized(product);
  const std::optional<Route> route = Route(product).copying(copied);
  if (!route) return nullptr;
  auto own = plan->resized(route->product());
  if (!own) return nullptr;
  Plans only;
  route->add(std::move(own), 1, only);
  return std::move(only.front());
}

std::vector<Variant> choose_variants(const RunTimeExtent& extent, const VaryingProduct& product,
                                     AddPlans add_plans) {
  // With one output, a planner could count on strides that only then are 1.
  const int64_t usual = std::max(extent.typical, extent.steps.with_outputs(2));
  std::vector<Ranking> rankings = rankings_at(usual, product, add_plans);
  const std::vector<std::string> formats = formats_of(rankings, product.at(extent.typical));
  for (const auto& [value, weight] : extent.probes) {
    const auto outputs = static_cast<std::uint64_t>(extent.steps.outputs_at(value));
    if (outputs > 1 && std::has_single_bit(outputs) && value != usual)
      std::ranges::move(rankings_at(value, product, add_plans), std::back_inserter(rankings));
  }
  for (const std::string& format : formats) {
    constexpr int kOfEachRanking = 8;
    Table table(extent, product);
    for (const Ranking& ranking : rankings) {
      int taken = 0;
      for (const Variant& variant : ranking) {
        if (variant.plan->packed_format() == format && table.add(variant) &&
            ++taken == kOfEachRanking)
          break;
      }
    }
    if (auto variants = table.best_few(); !variants.empty()) return variants;
  }
  return {};
}

}  // namespace shapejit::gpu
