#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>

#include "src/checking/verify/timing.hpp"
#include "src/frontends/cli/commands.hpp"
#include "src/frontends/cli/output.hpp"

namespace shapejit::cli {
namespace {

constexpr int kRounds = 7;

/// The default kernel or the planner's first few, and perhaps the generic one.
std::vector<Kernel> kernels_of(const Runtime& runtime, const Problem& problem,
                               const Arguments& arguments) {
  const Target target = arguments.target();
  std::vector<Kernel> kernels;
  if (arguments.plans == 0) {
    kernels.push_back(runtime.compile(problem, target));
  } else {
    for (const PlanSummary& plan : plans(problem, target)) {
      if (std::ssize(kernels) < arguments.plans)
        kernels.push_back(runtime.compile_plan(problem, target, plan.name));
    }
  }
  if (arguments.generic) {
    if (const Kernel kernel = runtime.compile_generic(problem, target); kernel.is_generic())
      kernels.push_back(kernel);
  }
  return kernels;
}

/// Products are rated by the operations of the direct method, and all else by the bytes of its
/// first input and its output.
std::string rate(const verify::Reference& reference, double seconds) {
  const double giga_outputs = static_cast<double>(reference.y.count()) / 1e9;
  if (reference.source || (!reference.is_product && reference.outputs_together == 1)) {
    // A gather reads only a part of its table.
    const bool reads_as_many = reference.source || !reference.drawn_inputs.empty();
    const double giga_inputs =
        reads_as_many ? giga_outputs : static_cast<double>(reference.x().count()) / 1e9;
    return fmt::format("{:.1f} GB/s", (giga_inputs * size_of(reference.dtype) +
                                       giga_outputs * size_of(reference.out_dtype)) /
                                          seconds);
  }
  return fmt::format("{:.0f} GFLOP/s",
                     2 * giga_outputs * static_cast<double>(reference.terms_per_output) / seconds);
}

class Report {
 public:
  Report(const std::vector<ManifestRow>& rows, const Arguments& arguments) : arguments_(arguments) {
    for (const ManifestRow& row : rows) width_ = std::max(width_, label(row).size());
    if (!arguments.json) print("problem", "us", "rate", "origin", "plan");
  }

  void add(const ManifestRow& row, const Kernel& kernel, const verify::Reference& reference,
           double seconds) {
    entry(row).update({{"plan", kernel.plan()},
                       {"origin", name_of(kernel.origin())},
                       {"tuned", kernel.is_tuned()},
                       {"generic", kernel.is_generic()},
                       {"seconds", seconds}});
    if (arguments_.json) return;
    print(label(row), fmt::format("{:.2f}", seconds * 1e6), rate(reference, seconds),
          name_of(kernel.origin()), kernel.plan());
  }

  void count(const ManifestRow& row, double seconds) {
    total_ += static_cast<double>(row.count) * seconds;
  }

  void compare(double generic_seconds, double specialized_seconds) {
    log_ratios_.push_back(std::log(generic_seconds / specialized_seconds));
  }

  void fail(const ManifestRow& row, const std::string& error) {
    entry(row)["error"] = error;
    ++failed_;
    fmt::print(stderr, "shapejit: {}: {}\n", label(row), error);
  }

  int finish() const {
    const double generic_ratio = std::exp(std::reduce(log_ratios_.begin(), log_ratios_.end()) /
                                          static_cast<double>(log_ratios_.size()));
    if (arguments_.json) {
      Json all = {{"target", arguments_.target().architecture().name()},
                  {"failed", failed_},
                  {"total_seconds", total_}};
      if (!log_ratios_.empty()) all["generic_over_specialized"] = generic_ratio;
      all["rows"] = rows_;
      fmt::print("{}", to_text(all));
    } else if (failed_ == 0) {
      fmt::print("{:<{}} {:>10.2f}  all results checked\n", "total by count", width_, total_ * 1e6);
      if (!log_ratios_.empty()) {
        const auto [least, most] = std::ranges::minmax(log_ratios_);
        fmt::print(
            "generic kernels take {:.2f} times as long, as a geometric mean, from {:.2f} to "
            "{:.2f}\n",
            generic_ratio, std::exp(least), std::exp(most));
      }
    }
    return failed_ == 0 ? kDone : kProblemFailed;
  }

 private:
  static std::string label(const ManifestRow& row) {
    return row.name.empty() ? row.problem.line() : row.name;
  }

  Json& entry(const ManifestRow& row) {
    return rows_.emplace_back(
        Json{{"name", row.name}, {"problem", row.problem.line()}, {"count", row.count}});
  }

  void print(std::string_view name, std::string_view time, std::string_view speed,
             std::string_view origin, std::string_view plan) const {
    fmt::print("{:<{}} {:>10} {:>15}  {:<8}  {}\n", name, width_, time, speed, origin, plan);
    std::fflush(stdout);
  }

  const Arguments& arguments_;
  std::size_t width_ = 14;
  Json rows_ = Json::array();
  std::vector<double> log_ratios_;
  double total_ = 0;
  int failed_ = 0;
};

void bench_row(const Runtime& runtime, const ManifestRow& row, const Arguments& arguments,
               Report& report) {
  const std::vector<Kernel> kernels = kernels_of(runtime, row.problem, arguments);
  verify::Trial trial(row.problem, arguments.target());
  double first_seconds = 0;
  for (const Kernel& kernel : kernels) {
    if (const auto verdict = trial.check(kernel); !verdict.failure.empty()) {
      report.fail(row, "wrong result: " + verdict.failure);
      continue;
    }
    const double seconds =
        verify::median_seconds({verify::make_timer(trial.target(), {trial.bind(kernel)})}, kRounds)
            .front();
    report.add(row, kernel, trial.reference(), seconds);
    if (&kernel == &kernels.front()) report.count(row, first_seconds = seconds);
    if (kernel.is_generic() && first_seconds > 0) report.compare(seconds, first_seconds);
  }
}

}  // namespace

int bench(const Arguments& arguments) {
  const std::vector<ManifestRow> rows = arguments.rows();
  const Runtime runtime(arguments.runtime);
  // Missing hardware is one error, not one for each row.
  arguments.target().architecture();
  verify::device_of(arguments.target());

  Report report(rows, arguments);
  for (const ManifestRow& row : rows) {
    try {
      bench_row(runtime, row, arguments, report);
    } catch (const Error& error) {
      report.fail(row, error.what());
    } catch (const std::bad_alloc&) {
      report.fail(row, "its operands do not fit in memory");
    }
  }
  return report.finish();
}

}  // namespace shapejit::cli
