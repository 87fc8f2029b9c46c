#include "bench/fit/judge.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "bench/fit/least_squares.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/request.hpp"
#include "src/targets/cpu/model.hpp"
#include "src/targets/gpu/costs.hpp"

namespace shapejit::bench {
namespace {

template <class Costs>
Costs costs_from(const Coefficients& coefficients) {
  std::array<double, sizeof(Costs) / sizeof(double)> values{};
  require<InvalidArgument>(coefficients.size() == values.size(), "coefficients",
                           "the file has {}, and the models have {}", coefficients.size(),
                           values.size());
  std::ranges::transform(coefficients, values.begin(), &Coefficient::value);
  return std::bit_cast<Costs>(values);
}

void plan_for(const Measurements& measurements, const Coefficients& coefficients) {
  if (Target(measurements.problems.at(0).target).is_cuda()) {
    gpu::costs() = costs_from<gpu::Costs>(coefficients);
  } else {
    cpu::core() = {measurements.l1_bytes, measurements.l2_bytes, measurements.has_vnni,
                   measurements.is_intel, costs_from<cpu::Costs>(coefficients)};
  }
}

/// A problem's plans that have a time. Coefficients change the estimates, and never the candidates.
class Sample {
 public:
  explicit Sample(const MeasuredProblem& measured)
      : request_(measured.line, Target(measured.target)) {
    Plans candidates = request_.plans();
    for (std::size_t i = 0; i < candidates.size(); ++i) {
      const auto found = measured.microseconds.find(candidates[i]->name());
      // A planner may rule a plan out by an estimate that is no prediction.
      constexpr double kRuledOut = 8;
      if (found == measured.microseconds.end() ||
          candidates[i]->estimated_seconds() > kRuledOut * found->second * 1e-6)
        continue;
      indices_.push_back(i);
      log_seconds_.push_back(std::log(found->second * 1e-6));
      if (Target(measured.target).is_cuda()) kept_.push_back(std::move(candidates[i]));
    }
  }

  /// A plan matters as far as it is near the best, in fact or by the present estimates.
  void weigh_plans() {
    constexpr double kSharpness = 5;
    const Numbers estimates = log_estimates();
    weights_.clear();
    double sum = 0;
    for (std::size_t i = 0; i < indices_.size(); ++i) {
      const double behind = std::min(log_seconds_[i] - std::ranges::min(log_seconds_),
                                     estimates[i] - std::ranges::min(estimates));
      sum += weights_.emplace_back(std::exp(-kSharpness * behind));
    }
    for (double& weight : weights_) weight /= sum;
  }

  /// An error that all the plans share changes no choice, and so counts for less.
  void append_residuals(Numbers& residuals) const {
    constexpr double kSharedWeight = 0.25;
    Numbers errors = log_estimates();
    double shared = 0;
    for (std::size_t i = 0; i < errors.size(); ++i)
      shared += weights_[i] * (errors[i] -= log_seconds_[i]);
    residuals.push_back(kSharedWeight * shared);
    for (std::size_t i = 0; i < errors.size(); ++i)
      residuals.push_back(std::sqrt(weights_[i]) * (errors[i] - shared));
  }

 private:
  Numbers log_estimates() const {
    Numbers estimates;
    for (const auto& plan : kept_) estimates.push_back(std::log(plan->estimated_seconds()));
    if (!kept_.empty()) return estimates;
    const Plans candidates = request_.plans();
    for (const std::size_t i : indices_)
      estimates.push_back(std::log(candidates[i]->estimated_seconds()));
    return estimates;
  }

  Request request_;
  std::vector<std::size_t> indices_;
  /// A GPU's plans are many, and each makes its estimate anew when asked.
  Plans kept_;
  Numbers log_seconds_, weights_;
};

}  // namespace

Coefficients fit(const Measurements& measurements, const Coefficients& start) {
  constexpr int kWeighings = 4;
  constexpr int kIterations = 3;
  // Doubling a coefficient costs as much as an error of 14% on one problem.
  constexpr double kPull = 0.2;
  // The parameters are the logarithms of the changes, so every coefficient stays positive.
  const auto changed_by = [&](const Numbers& parameters) {
    Coefficients coefficients = start;
    for (std::size_t i = 0; i < start.size(); ++i) coefficients[i].value *= std::exp(parameters[i]);
    return coefficients;
  };
  plan_for(measurements, start);
  std::vector<Sample> samples;
  for (std::size_t i = 0; i < measurements.problems.size(); ++i) {
    if (i % kHeldOutEvery != 0) samples.emplace_back(measurements.problems[i]);
  }
  const auto residuals = [&](const Numbers& parameters) {
    plan_for(measurements, changed_by(parameters));
    Numbers all;
    for (const Sample& sample : samples) sample.append_residuals(all);
    for (const double parameter : parameters) all.push_back(kPull * parameter);
    return all;
  };
  Solution solution{Numbers(start.size()), {}};
  for (int weighing = 0; weighing < kWeighings; ++weighing) {
    plan_for(measurements, changed_by(solution.parameters));
    for (Sample& sample : samples) sample.weigh_plans();
    solution = least_squares(residuals, solution.parameters, kIterations);
  }
  Coefficients fitted = changed_by(solution.parameters);
  for (std::size_t i = 0; i < fitted.size(); ++i) fitted[i].error = solution.errors[i];
  return fitted;
}

std::vector<Regret> regrets(const Measurements& measurements, const Coefficients& coefficients) {
  plan_for(measurements, coefficients);
  std::vector<Regret> all;
  for (const MeasuredProblem& problem : measurements.problems) {
    const std::string chosen = plans(problem.line, problem.target).front().name;
    const auto& times = problem.microseconds;
    const auto& [fastest, least] =
        *std::ranges::min_element(times, {}, [](const auto& entry) { return entry.second; });
    all.push_back({&problem, all.size() % kHeldOutEvery == 0, chosen, fastest,
                   times.contains(chosen) ? times.at(chosen) / least : 0});
  }
  return all;
}

}  // namespace shapejit::bench
