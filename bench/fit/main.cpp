// The steps of scripts/fit, which docs/contributing.md describes.
#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <cmath>

#include "bench/fit/judge.hpp"
#include "bench/turn.hpp"
#include "src/core/checks.hpp"
#include "src/targets/cpu/model.hpp"

namespace shapejit::bench {
namespace {

struct Arguments {
  std::filesystem::path measurements, coefficients, manifest;
  std::vector<std::string> overrides;
  std::string target = "cpu", device;
  double most_mean = INFINITY, least_share_near = 0;
  int plans = 16;
};

Measurements stored_measurements(const Arguments& arguments) {
  if (exists(arguments.measurements)) return Measurements::read(arguments.measurements);
  if (Target(arguments.target).is_cuda()) return {arguments.device, 0, 0, false, false, {}};
  return {arguments.device,     cpu::l1_bytes(),      cpu::l2_bytes(),
          cpu::core().has_vnni, cpu::core().is_intel, {}};
}

int add_cpu_measurements(const Arguments& arguments) {
  Measurements all = stored_measurements(arguments);
  require<InvalidArgument>(all.l1_bytes == cpu::l1_bytes() && all.l2_bytes == cpu::l2_bytes(),
                           "MEASUREMENTS", "are of a machine with other caches: {}", all.device);
  for (const ManifestRow& row : read_manifest(arguments.manifest, arguments.overrides))
    all.problems.push_back(measure_on_cpu(row.problem, arguments.target));
  all.write(arguments.measurements);
  return 0;
}

/// Several processes may add to one file.
int add_gpu_measurements(const Arguments& arguments) {
  const Target target = arguments.target;
  const Measurements earlier = (Turn(), stored_measurements(arguments));
  for (const ManifestRow& row : read_manifest(arguments.manifest, arguments.overrides)) {
    const std::string line = row.problem.line();
    const auto known = std::ranges::find(earlier.problems, line, &MeasuredProblem::line);
    const MeasuredProblem measured = measure_on_gpu(
        row.problem, target,
        known != earlier.problems.end() ? *known
                                        : MeasuredProblem{line, target.architecture().name(), {}},
        arguments.plans);
    const Turn turn;
    Measurements all = stored_measurements(arguments);
    const auto place = std::ranges::find(all.problems, line, &MeasuredProblem::line);
    (place != all.problems.end() ? *place : all.problems.emplace_back()) = measured;
    all.write(arguments.measurements);
  }
  return 0;
}

int add_measurements(const Arguments& arguments) {
  return (Target(arguments.target).is_cuda() ? add_gpu_measurements
                                             : add_cpu_measurements)(arguments);
}

int fit_coefficients(const Arguments& arguments) {
  const Measurements measurements = Measurements::read(arguments.measurements);
  rewrite_coefficients(arguments.coefficients,
                       fmt::format("Written by scripts/fit from {}, with standard errors.",
                                   arguments.measurements.filename().string()),
                       fit(measurements, read_coefficients(arguments.coefficients)));
  return 0;
}

/// Returns whether they are within the limits. A default plan with no time is not near the best.
bool summarize(std::string_view title, const std::vector<Regret>& rows,
               const Arguments& arguments) {
  constexpr double kNear = 1.25;
  double measured = 0;
  double near = 0;
  double logarithms = 0;
  for (const Regret& row : rows) {
    if (row.ratio == 0 || row.ratio > kNear) {
      fmt::print("{} {} on {}\n       takes {}, not {}\n",
                 row.ratio == 0 ? "  ?   " : fmt::format("{:<6.2f}", row.ratio), row.problem->line,
                 row.problem->target, row.chosen, row.fastest);
    }
    if (row.ratio == 0) continue;
    ++measured;
    near += row.ratio <= kNear ? 1 : 0;
    logarithms += std::log(row.ratio);
  }
  const double mean = std::exp(logarithms / measured);
  const double share = near / static_cast<double>(rows.size());
  fmt::print("{}: {} problems; mean regret {:.3f}, worst {:.2f}; {:.0f}% within {}\n", title,
             rows.size(), mean, std::ranges::max(rows, {}, &Regret::ratio).ratio, 100 * share,
             kNear);
  return mean <= arguments.most_mean && share >= arguments.least_share_near;
}

int report_regret(const Arguments& arguments) {
  const Measurements measurements = Measurements::read(arguments.measurements);
  std::vector<Regret> fitted;
  std::vector<Regret> held_out;
  for (const Regret& row : regrets(measurements, read_coefficients(arguments.coefficients)))
    (row.is_held_out ? held_out : fitted).push_back(row);
  if (!fitted.empty()) summarize("Fitted", fitted, arguments);
  return !held_out.empty() && summarize("Held out", held_out, arguments) ? 0 : 1;
}

int parse_and_run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Fits the cost models to measurements.", "shapejit-fit");
  app.require_subcommand(1);
  CLI::App* measure =
      app.add_subcommand("measure", "Add the times of a manifest's plans to a file");
  CLI::App* fit = app.add_subcommand("fit", "Rewrite a file of coefficients");
  CLI::App* regret =
      app.add_subcommand("regret", "Compare the default plans with the fastest ones");
  for (CLI::App* command : {measure, fit, regret})
    command->add_option("MEASUREMENTS", arguments.measurements, "A JSON file")->required();
  measure->add_option("FILE", arguments.manifest, "A manifest")->required();
  measure->add_option("--target", arguments.target, "cpu (default), cpu:avx2, cuda, ...");
  measure
      ->add_option("--plans", arguments.plans, "How many more of each problem's to time on a GPU")
      ->check(CLI::PositiveNumber);
  measure->add_option("--set", arguments.overrides, "Override a field, as FIELD=VALUE")
      ->allow_extra_args(false);
  measure->add_option("--device", arguments.device, "This machine's name, for a new file");
  for (CLI::App* command : {fit, regret})
    command->add_option("COEFFICIENTS", arguments.coefficients, "A file of cores/ or cards/")
        ->required();
  regret->add_option("--most-mean", arguments.most_mean,
                     "Fail above this, on the held-out problems");
  regret->add_option("--least-near", arguments.least_share_near,
                     "Fail if a smaller share of them is within 25% of the fastest plan");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return (*measure ? add_measurements : *fit ? fit_coefficients : report_regret)(arguments);
}

}  // namespace
}  // namespace shapejit::bench

int main(int argc, char** argv) {
  try {
    return shapejit::bench::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shapejit-fit: %s\n", error.what());
    return 2;
  }
}
