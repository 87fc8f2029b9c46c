#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <filesystem>
#include <new>

#include "jit/files.hpp"
#include "src/frontends/cli/commands.hpp"
#include "src/runtime/settings.hpp"

namespace shapejit::cli {

std::vector<Source> Arguments::read_sources() const {
  std::vector<Source> all;
  for (const std::string& source : sources) {
    std::error_code ignored;
    const bool is_line =
        source.find('=') != std::string::npos && !std::filesystem::exists(source, ignored);
    if (is_line) {
      all.emplace_back(parse_manifest(source, overrides));
    } else if (!is_graph(source)) {
      all.emplace_back(read_manifest(source, overrides));
    } else if (overrides.empty()) {
      all.emplace_back(Graph(read_file(source)));
    } else {
      throw InvalidArgument("--set", "does not apply to a graph; change its statements");
    }
  }
  return all;
}

std::vector<ManifestRow> rows_of(const std::vector<Source>& sources, const Target& target) {
  std::vector<ManifestRow> all;
  for (const Source& source : sources) {
    const auto* graph = std::get_if<Graph>(&source);
    const auto some =
        graph != nullptr ? graph->kernels(target) : std::get<std::vector<ManifestRow>>(source);
    all.insert(all.end(), some.begin(), some.end());
  }
  return all;
}

namespace {

std::pair<int, int> parse_shard(std::string_view text) {
  std::pair shard(-1, 0);
  const char* const end = text.data() + text.size();
  const char* const slash = std::from_chars(text.data(), end, shard.first).ptr;
  if (slash == end || *slash != '/' || std::from_chars(slash + 1, end, shard.second).ptr != end ||
      shard.first < 0 || shard.second < std::max(shard.first, 1)) {
    throw InvalidArgument("--shard",
                          fmt::format("expected I/N with I from 0 to N, got {:?}", text));
  }
  return shard;
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", std::string(version()));
    app_.require_subcommand(1);
    add_prewarm();
    add_bench();
    add_verify();
    add_explain();
    add_cache();
    add_folder_option(add_command(app_, "info", "Show versions, targets and the cache", info));
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      return app_.exit(error) == 0 ? kDone : kBadUsage;
    }
    return status_;
  }

 private:
  using Action = int (*)(const Arguments&);

  CLI::App& add_command(CLI::App& parent, const char* name, const char* summary, Action action) {
    return *parent.add_subcommand(name, summary)->callback([this, action] {
      status_ = action(arguments_);
    });
  }

  /// Returns the option of the targets.
  CLI::Option* add_problem_options(CLI::App& to, const char* name, const char* meaning,
                                   bool required = true) {
    to.add_option(name, arguments_.sources, meaning)->required(required);
    to.add_option("--set", arguments_.overrides, "Override a field on every row that has it")
        ->type_name("FIELD=VALUE")
        ->allow_extra_args(false);
    return to
        .add_option("--target", arguments_.targets,
                    "cpu (default), cuda, cuda:N, cpu:avx2, cuda:sm_90, ...")
        ->allow_extra_args(false);
  }

  void add_folder_option(CLI::App& to) {
    to.add_option_function<std::string>(
          "--cache", [this](const std::string& folder) { arguments_.runtime.cache_dir = folder; },
          "The cache folder, in place of SHAPEJIT_CACHE_DIR")
        ->type_name("DIR");
  }

  void add_prewarm() {
    CLI::App& command =
        add_command(app_, "prewarm", "Compile what a manifest needs into the cache", prewarm);
    add_problem_options(command, "FILE", "Manifests", false);
    add_folder_option(command);
    command.add_option("-j,--jobs", arguments_.jobs, "Compilers at once (default: one per core)")
        ->check(positive_);
    command
        .add_option_function<std::string>(
            "--shard", [this](const std::string& text) { arguments_.shard = parse_shard(text); },
            "Do only the I-th of N parts of the work")
        ->type_name("I/N");
    command.add_flag("--generic", arguments_.generic,
                     "Also compile the generic kernels of the rows' types and layouts");
    command.add_flag("--refresh", arguments_.refresh,
                     "Also rebuild what other releases left in the cache");
    auto* tune = command.add_flag("--tune", arguments_.tune,
                                  "Time the best plans on this machine, and store the fastest");
    command.add_option("--tune-seconds", arguments_.tuning.seconds, "The budget for each problem")
        ->capture_default_str()
        ->check(CLI::Range(0.0, 1e6))
        ->needs(tune);
    command.add_flag("--json", arguments_.json, "Print the counts as JSON");
  }

  void add_bench() {
    CLI::App& command =
        add_command(app_, "bench", "Check each problem's result, then time it", bench);
    add_problem_options(command, "FILE", "Manifests, or problem lines in quotes")->expected(1);
    add_folder_option(command);
    command.add_option("--threads", arguments_.runtime.threads, "CPU threads")->check(positive_);
    command.add_option("--plans", arguments_.plans, "Time this many of the planner's candidates")
        ->check(positive_);
    command.add_flag("--generic", arguments_.generic, "Also time the generic kernel");
    command.add_flag("--json", arguments_.json, "Print the times as JSON");
  }

  void add_verify() {
    CLI::App& command = add_command(
        app_, "verify", "Check the plans of random problems, or of your own", verify_kernels);
    add_problem_options(command, "FILE", "Manifests, or problem lines in quotes", false)
        ->expected(1);
    command.get_option("--set")->needs("FILE");
    command.add_option("--problems", arguments_.problems, "How many random ones")
        ->capture_default_str()
        ->check(CLI::Range(1, 1'000'000'000))
        ->excludes("FILE");
    command
        .add_option("--graphs", arguments_.graphs, "Random graphs (default: one for 20 problems)")
        ->check(CLI::Range(0, 1'000'000'000))
        ->excludes("FILE");
    command.add_option("--seed", arguments_.seed, "Of the problems and the data")
        ->capture_default_str()
        ->check(CLI::NonNegativeNumber);
    command
        .add_option("--most-compiled", arguments_.plans,
                    "Plans of a problem that may take a compiler (default: 3 if random, else all)")
        ->check(positive_);
    command.add_flag("--generic", arguments_.generic, "Also check the generic kernel");
    command.add_option("--threads", arguments_.runtime.threads, "Of a CPU kernel (default: 3)")
        ->check(positive_);
    command.add_option("-j,--jobs", arguments_.jobs, "Processes (default: one per core)")
        ->check(positive_);
    command.add_flag("--json", arguments_.json, "Print JSON");
  }

  void add_explain() {
    CLI::App& command =
        add_command(app_, "explain", "Show a problem's plan, and why it was chosen", explain);
    add_problem_options(command, "LINE", "A problem line in quotes")->expected(1);
    command.add_option("--dump", arguments_.dump_dir, "Write the source and code here")
        ->type_name("DIR");
  }

  void add_cache() {
    CLI::App& cache = *app_.add_subcommand("cache", "Inspect or change the cache's folder")
                           ->require_subcommand(1);
    const auto add_common_options = [&](CLI::App& to) -> CLI::App& {
      add_folder_option(to);
      to.add_flag("--json", arguments_.json, "Print JSON");
      return to;
    };
    const auto add = [&](const char* name, const char* summary, Action action) -> CLI::App& {
      return add_common_options(add_command(cache, name, summary, action));
    };
    add_common_options(cache);
    add("ls", "List the entries", cache_ls);
    add("stats", "Count the entries and their bytes", cache_stats);
    add("verify", "Check every entry against its checksum and its name", cache_verify);
    CLI::App& prune =
        add("prune", "Remove what is damaged, abandoned or over the limit", cache_prune);
    prune
        .add_option_function<std::string>(
            "--limit",
            [this](const std::string& text) {
              arguments_.runtime.disk_limit = parse_size("--limit", text);
            },
            "Such as 500M, in place of SHAPEJIT_DISK_LIMIT")
        ->type_name("SIZE");
    prune.add_flag("--outdated", arguments_.outdated, "Also remove the code of other releases");
    add("merge", "Copy in the entries of other caches", cache_merge)
        .add_option("SOURCE", arguments_.sources, "Their folders")
        ->required()
        ->check(CLI::ExistingDirectory);
    add("clear", "Remove every entry, tunings too", cache_clear);
  }

  CLI::App app_{"Specializes compute kernels on exact shapes.", "shapejit"};
  CLI::Range positive_{1, 4096};
  Arguments arguments_;
  int status_ = kDone;
};

int report(const char* message, int status) {
  std::fprintf(stderr, "shapejit: %s\n", message);
  return status;
}

}  // namespace
}  // namespace shapejit::cli

int main(int argc, char** argv) {
  namespace cli = shapejit::cli;
  try {
    const int status = cli::CommandLine().run(argc, argv);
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
