// Compares shapejit with its peers on manifests. docs/performance.md gives the method.
#include <omp.h>

#include <CLI/CLI.hpp>

#include "bench/scoreboard.hpp"
#include "jit/files.hpp"
#include "jit/nvrtc/device.hpp"

namespace shapejit::bench {
namespace {

struct Arguments {
  std::vector<std::string> manifests;
  std::vector<std::string> overrides;
  std::string target = "cpu";
  std::string json_file;
  int threads = 1;
  int rounds = RaceRules().rounds;
  bool warm = false;
  bool apart = false;
  bool tune = false;
  bool uncapped = false;
};

std::vector<std::unique_ptr<Peer>> peers_for(const Target& target, [[maybe_unused]] bool uncapped) {
  std::vector<std::unique_ptr<Peer>> peers;
#ifdef SHAPEJIT_BENCH_CPU_PEERS
  if (!target.is_cuda()) {
    const bool capped = target.name() == "cpu:avx2" && !uncapped;
    peers.push_back(make_onednn(capped, false));
    peers.push_back(make_onednn(capped, true));
    peers.push_back(make_openblas());
    peers.push_back(make_libxsmm(capped));
  }
#endif
#ifdef SHAPEJIT_BENCH_GPU_PEERS
  if (target.is_cuda()) {
    peers.push_back(make_cudnn(false));
    peers.push_back(make_cudnn(true));
    peers.push_back(make_cublas());
  }
#endif
  if (peers.empty())
    fmt::print(stderr, "No peer for {} is built in; scripts/bench fetches them.\n", target.name());
  return peers;
}

int run(const Arguments& arguments) {
  const RaceRules rules{arguments.target, arguments.rounds, !arguments.warm, arguments.apart,
                        arguments.tune};
  const std::string architecture = rules.target.architecture().name();
  const std::string setting =
      rules.target.is_cuda()
          ? fmt::format("{}, {} L2, {}", cuda::devices()[verify::device_of(rules.target)].name,
                        rules.cold ? "cold" : "warm",
                        arguments.apart ? "between foreign kernels" : "chained")
          : fmt::format("{} thread(s)", arguments.threads);
  omp_set_num_threads(arguments.threads);  // For us and for oneDNN.
  // No stored tuning may stand in for a default plan.
  const Runtime runtime({.cache_dir = ""});
  const auto peers = peers_for(rules.target, arguments.uncapped);
  fmt::print("shapejit {} on {}, {}\n", version(), architecture, setting);

  cli::Json json = {
      {"target", architecture}, {"setting", setting}, {"overrides", arguments.overrides}};
  int failures = 0;
  for (const std::string& manifest : arguments.manifests) {
    const auto rows = read_manifest(manifest, arguments.overrides);
    Scoreboard board(std::filesystem::path(manifest).stem().string());
    for (const ManifestRow& row : rows) {
      try {
        board.add(row, race(runtime, row.problem, peers, rules));
      } catch (const std::exception& error) {
        fmt::print(stderr, "{}: {}\n", row.problem.line(), error.what());
        ++failures;
      }
    }
    json["manifests"].push_back(board.finish());
  }
  json["failed"] = failures;
  if (!arguments.json_file.empty()) write_file(arguments.json_file, cli::to_text(json));
  return failures == 0 ? 0 : 1;
}

int parse_and_run(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Compares shapejit with its peers.", "shapejit-compare");
  app.add_option("FILE", arguments.manifests, "Manifests")->required();
  app.add_option("--target", arguments.target, "cpu (default), cpu:avx2, cuda, ...");
  app.add_option("--set", arguments.overrides, "Override a field, as FIELD=VALUE")
      ->allow_extra_args(false);
  app.add_option("--threads", arguments.threads, "CPU threads (default 1)")
      ->check(CLI::PositiveNumber);
  app.add_option("--rounds", arguments.rounds, "Measurements behind each median")
      ->check(CLI::PositiveNumber);
  app.add_flag("--warm", arguments.warm,
               "On a GPU, reuse one set of operands, which may stay in L2");
  app.add_flag("--apart", arguments.apart,
               "On a GPU, put a foreign kernel before each launch, so that none overlaps another");
  app.add_flag("--tune", arguments.tune, "Time the tuned plan too");
  app.add_flag("--uncapped", arguments.uncapped,
               "Let the peers use wider vectors than the target's");
  app.add_option("--json", arguments.json_file, "Also write the results to this file");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  return run(arguments);
}

}  // namespace
}  // namespace shapejit::bench

int main(int argc, char** argv) {
  try {
    return shapejit::bench::parse_and_run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shapejit-compare: %s\n", error.what());
    return 2;
  }
}
