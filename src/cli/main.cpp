#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <filesystem>
#include <new>

#include "src/cli/commands.hpp"

namespace shapejit::cli {

std::vector<ManifestRow> Arguments::rows() const {
  std::vector<ManifestRow> all;
  for (const std::string& source : sources) {
    std::error_code ignored;
    const bool is_line =
        source.find('=') != std::string::npos && !std::filesystem::exists(source, ignored);
    const auto some =
        is_line ? parse_manifest(source, overrides) : read_manifest(source, overrides);
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

namespace {

int run(int argc, char** argv) {
  CLI::App app("Specializes compute kernels on exact shapes.", "shapejit");
  app.set_version_flag("--version", std::string(version()));
  app.require_subcommand(1);
  Arguments arguments;
  int status = kDone;
  const auto command = [&](const char* name, const char* summary, int (*action)(const Arguments&)) {
    return app.add_subcommand(name, summary)->callback([&, action] { status = action(arguments); });
  };
  const auto add_problem_options = [&](CLI::App* to, const char* name, const char* meaning) {
    to->add_option(name, arguments.sources, meaning)->required();
    to->add_option("--set", arguments.overrides, "Override a field on every row that has it")
        ->type_name("FIELD=VALUE")
        ->allow_extra_args(false);
    return to
        ->add_option("--target", arguments.targets,
                     "cpu (default), cuda, cuda:N, cpu:avx2, cuda:sm_90, ...")
        ->allow_extra_args(false);
  };
  const auto add_cache_option = [&](CLI::App* to) {
    to->add_option_function<std::string>(
          "--cache", [&](const std::string& folder) { arguments.runtime.cache_dir = folder; },
          "The cache folder, in place of SHAPEJIT_CACHE_DIR")
        ->type_name("DIR");
  };
  const auto positive = CLI::Range(1, 4096);

  auto* prewarm_command =
      command("prewarm", "Compile what a manifest needs into the cache", prewarm);
  add_problem_options(prewarm_command, "FILE", "Manifests");
  add_cache_option(prewarm_command);
  prewarm_command
      ->add_option("-j,--jobs", arguments.jobs, "Compilers at once (default: one per core)")
      ->check(positive);
  prewarm_command->add_flag("--tune", arguments.tune,
                            "Time the best plans on this machine, and store the fastest");
  prewarm_command->add_flag("--json", arguments.json, "Print the counts as JSON");

  auto* bench_command = command("bench", "Check each problem's result, then time it", bench);
  add_problem_options(bench_command, "FILE", "Manifests, or problem lines in quotes")->expected(1);
  add_cache_option(bench_command);
  bench_command->add_option("--threads", arguments.runtime.threads, "CPU threads")->check(positive);
  bench_command
      ->add_option("--plans", arguments.plans, "Time this many of the planner's candidates")
      ->check(positive);
  bench_command->add_flag("--json", arguments.json, "Print the times as JSON");

  auto* explain_command =
      command("explain", "Show a problem's plan, and why it was chosen", explain);
  add_problem_options(explain_command, "LINE", "A problem line in quotes")->expected(1);
  explain_command->add_option("--dump", arguments.dump_dir, "Write the source and code here")
      ->type_name("DIR");

  add_cache_option(command("info", "Show versions, targets and the cache", info));

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kBadUsage;
  }
  return status;
}

int report(const char* message, int status) {
  std::fprintf(stderr, "shapejit: %s\n", message);
  return status;
}

}  // namespace
}  // namespace shapejit::cli

int main(int argc, char** argv) {
  namespace cli = shapejit::cli;
  try {
    const int status = cli::run(argc, argv);
    const bool written = std::fflush(stdout) == 0 && std::ferror(stdout) == 0;
    return written ? status : cli::report("cannot write the output", cli::kProblemFailed);
  } catch (const shapejit::InvalidProblem& error) {
    return cli::report(error.what(), cli::kBadUsage);
  } catch (const shapejit::InvalidArgument& error) {
    return cli::report(error.what(), cli::kBadUsage);
  } catch (const std::bad_alloc&) {
    return cli::report("out of memory", cli::kProblemFailed);
  } catch (const std::exception& error) {
    return cli::report(error.what(), cli::kProblemFailed);
  }
}
