#include "src/graph/interpolation.hpp"

#include <fmt/args.h>

#include <algorithm>
#include <numeric>

namespace shapejit::graph {
namespace {

constexpr int64_t kLargestExtent = 1 << 20;

/// Visits the numbers of a plan that may follow the extent, other than those of its problems.
template <class Visit>
void for_each_size(Planned& planned, const Visit& visit) {
  for (Storage& storage : planned.schedule.storages) visit(storage.bytes);
  for (Step& step : planned.schedule.steps) {
    for (Step::Operand& operand : step.operands) visit(operand.bytes);
  }
  for (auto* operands : {&planned.inputs, &planned.outputs}) {
    for (OperandInfo& operand : *operands) {
      std::ranges::for_each(operand.shape, visit);
      std::ranges::for_each(operand.strides, visit);
    }
  }
}

Extents sizes_of(Planned& planned) {
  Extents sizes;
  for_each_size(planned, [&](int64_t size) { sizes.push_back(size); });
  return sizes;
}

/// A problem's line, with {} in the place of each run of digits.
struct SplitLine {
  explicit SplitLine(const Problem& problem) {
    constexpr int64_t kTooLargeToGrow = 100'000'000'000'000'000;
    for (const char c : problem.line()) {
      const bool is_digit = c >= '0' && c <= '9';
      if (is_digit && format.ends_with('}') && numbers.back() < kTooLargeToGrow) {
        numbers.back() = 10 * numbers.back() + (c - '0');
      } else if (is_digit && c != '0') {
        numbers.push_back(c - '0');
        format += "{}";
      } else {
        format += c;
      }
    }
  }

  std::string format;
  Extents numbers;
};

/// All of a plan but its numbers.
std::string frame_of(const Planned& planned) {
  std::string frame;
  for (const Extents& node : planned.node_extents) frame += fmt::format("{} ", node.size());
  for (const Storage& storage : planned.schedule.storages) {
    frame += fmt::format("\n{} {}{}", static_cast<int>(storage.kind), storage.index,
                         storage.recipe ? storage.recipe->key : "");
  }
  for (const Step& step : planned.schedule.steps) {
    frame += fmt::format("\n{} {}", step.name, SplitLine(step.problem).format);
    for (const Step::Operand& operand : step.operands) frame += fmt::format(" {}", operand.storage);
  }
  return frame;
}

/// The value nearest to `goal` that is seen to hold, if `start` does.
int64_t furthest(int64_t start, int64_t goal, const std::function<bool(int64_t)>& holds) {
  if (holds(goal)) return goal;
  while (std::abs(goal - start) > 1) {
    const int64_t middle = std::midpoint(start, goal);
    (holds(middle) ? start : goal) = middle;
  }
  return start;
}

}  // namespace

std::optional<Interpolation> Interpolation::around(int64_t typical, const PlanAt& plan_at) {
  // A plan may be special where the extent happens to equal another, and 1 is always so.
  for (const int64_t origin : {typical + 1, typical - 3, typical + 4}) {
    if (origin < 2 || origin + 3 > kLargestExtent) continue;
    try {
      std::array plans = {plan_at(origin), plan_at(origin + 1), plan_at(origin + 2)};
      if (frame_of(plans[0]) != frame_of(plans[1]) || frame_of(plans[0]) != frame_of(plans[2]))
        continue;
      Interpolation interpolation(origin, std::move(plans));
      if (!interpolation.has_linear_nodes()) continue;
      interpolation.widen(plan_at);
      if (interpolation.most_ - interpolation.least_ > 2) return interpolation;
    } catch (const InvalidProblem&) {
      continue;
    }
  }
  return std::nullopt;
}

Interpolation::Interpolation(int64_t origin, std::array<Planned, 3> plans)
    : origin_(origin),
      least_(origin),
      most_(origin + 2),
      at_origin_(plans[0]),
      frame_(frame_of(at_origin_)),
      sizes_(through({sizes_of(plans[0]), sizes_of(plans[1]), sizes_of(plans[2])})),
      firsts_(firsts_alike(
          {&plans[0].schedule.steps, &plans[1].schedule.steps, &plans[2].schedule.steps})) {
  const auto through_each = [&](const auto& values_of) {
    return through({values_of(plans[0]), values_of(plans[1]), values_of(plans[2])});
  };
  for (std::size_t i = 0; i < at_origin_.node_extents.size(); ++i)
    nodes_.push_back(through_each([&](const Planned& plan) { return plan.node_extents[i]; }));
  at_origin_.node_extents.clear();
  for (std::size_t i = 0; i < at_origin_.schedule.steps.size(); ++i) {
    const auto line_of = [&](const Planned& plan) {
      return SplitLine(plan.schedule.steps[i].problem);
    };
    problems_.push_back({line_of(at_origin_).format,
                         through_each([&](const Planned& plan) { return line_of(plan).numbers; })});
  }
}

std::vector<Interpolation::Parabola> Interpolation::through(const std::array<Extents, 3>& values) {
  const auto& [first, second, third] = values;
  std::vector<Parabola> parabolas;
  for (std::size_t i = 0; i < first.size(); ++i)
    parabolas.push_back({first[i], second[i] - first[i], third[i] - 2 * second[i] + first[i]});
  return parabolas;
}

Extents Interpolation::values_at(const std::vector<Parabola>& parabolas, int64_t extent) const {
  const int64_t steps = extent - origin_;
  // Unsigned, since a parabola that does not hold may overflow.
  const auto times = [](std::uint64_t left, std::uint64_t right) { return left * right; };
  Extents values;
  for (const auto& [value, slope, bend] : parabolas) {
    values.push_back(
        static_cast<int64_t>(value + times(slope, steps) + times(bend, steps * (steps - 1) / 2)));
  }
  return values;
}

std::string Interpolation::line_at(std::size_t step, int64_t extent) const {
  fmt::dynamic_format_arg_store<fmt::format_context> numbers;
  for (const int64_t number : values_at(problems_[step].numbers, extent)) numbers.push_back(number);
  return fmt::vformat(problems_[step].format, numbers);
}

bool Interpolation::has_linear_nodes() const {
  return std::ranges::all_of(nodes_, [](const std::vector<Parabola>& extents) {
    return std::ranges::none_of(extents, &Parabola::bend) &&
           std::ranges::count_if(extents, &Parabola::slope) <= 2;
  });
}

bool Interpolation::foretells(Planned exact, int64_t extent) const {
  if (frame_of(exact) != frame_ || sizes_of(exact) != values_at(sizes_, extent)) return false;
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (exact.node_extents[i] != values_at(nodes_[i], extent)) return false;
  }
  for (std::size_t i = 0; const Step& step : exact.schedule.steps) {
    if (step.problem.line() != line_at(i++, extent)) return false;
  }
  return true;
}

void Interpolation::widen(const PlanAt& plan_at) {
  const auto holds = [&](int64_t extent) {
    try {
      return foretells(plan_at(extent), extent);
    } catch (const InvalidProblem&) {
      return false;
    }
  };
  least_ = furthest(least_, 2, holds);
  most_ = furthest(most_, kLargestExtent, holds);
}

Planned Interpolation::places_at(int64_t extent) const {
  Planned planned = at_origin_;
  const Extents sizes = values_at(sizes_, extent);
  auto next = sizes.begin();
  for_each_size(planned, [&](int64_t& size) { size = *next++; });
  plan_memory(planned.schedule);
  return planned;
}

}  // namespace shapejit::graph
