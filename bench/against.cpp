// Times a list's default plans in turns with those of another build of shapejit, such as the last
// release. Both are called through the C API as the first release had it.
//   shapejit-against LIBRARY TARGET MANIFEST [FIELD=VALUE]...
#include <dlfcn.h>
#include <fmt/core.h>

#include <cmath>
#include <cstdio>
#include <map>

#include "bench/turn.hpp"
#include "shapejit/shapejit.h"
#include "shapejit/shapejit.hpp"
#include "src/checking/verify/timing.hpp"

namespace shapejit::bench {
namespace {

/// A library, or with a null path this program's own. Its handles are never destroyed, except for
/// packed weights, which are large.
class Build {
 public:
  // The two builds have the same symbols, and each must find its own.
  explicit Build(const char* path) : library_(dlopen(path, RTLD_NOW | RTLD_DEEPBIND)) {
    if (library_ == nullptr) throw std::runtime_error(dlerror());  // NOLINT(concurrency-mt-unsafe)
    const shapejit_options options{.cache_dir = "", .threads = 1};
    check(find<shapejit_runtime_create>("runtime_create")(&options, &runtime_));
  }

  const shapejit_kernel* compile(const Problem& problem, const Target& target) const {
    shapejit_kernel* kernel = nullptr;
    check(find<shapejit_compile>("compile")(runtime_, problem.line().c_str(), target.name().c_str(),
                                            &kernel));
    return kernel;
  }

  std::string plan(const shapejit_kernel* kernel) const {
    return find<shapejit_plan>("plan")(kernel);
  }

  std::vector<verify::Launch> bind_all(const shapejit_kernel* kernel,
                                       const verify::Trial& trial) const {
    const std::size_t bytes = find<shapejit_workspace_size>("workspace_size")(kernel);
    const verify::Memory scratch(trial.target(), bytes, verify::Guard::none);
    std::vector<verify::Launch> launches;
    for (const verify::Trial::Placed& set : trial.sets()) {
      auto bound = bind(kernel, trial, set);
      bound->operands.workspace = scratch.pointer();
      bound->operands.workspace_size = bytes;
      launches.emplace_back(
          [this, call = find<shapejit_call>("call"), kernel, bound, scratch](void* stream) {
            bound->operands.stream = stream;
            check(call(kernel, &bound->operands));
          });
    }
    return launches;
  }

 private:
  struct Bound {
    shapejit_operands operands{};
    shapejit_quantization quantization{};
    std::vector<std::shared_ptr<shapejit_packed>> packed;
  };

  template <auto kFunction>
  decltype(kFunction) find(const std::string& name) const {
    return reinterpret_cast<decltype(kFunction)>(dlsym(library_, ("shapejit_" + name).c_str()));
  }

  void check(shapejit_status status) const {
    if (status != SHAPEJIT_OK) throw std::runtime_error(find<shapejit_last_error>("last_error")());
  }

  std::shared_ptr<Bound> bind(const shapejit_kernel* kernel, const verify::Trial& trial,
                              const verify::Trial::Placed& set) const {
    auto bound = std::make_shared<Bound>();
    const auto table = trial.problem().operands();
    std::map<std::string, void*> plain;
    std::map<std::string, shapejit_packed*> packed;
    for (std::size_t row = 0; row < table.size(); ++row) {
      const std::string& name = table[row].name;
      if (!table[row].is_packed) {
        plain[name] = set[row].pointer();
        continue;
      }
      check(find<shapejit_pack>(name == "a" ? "pack_a" : "pack")(kernel, set[row].pointer(),
                                                                 nullptr, &packed[name]));
      bound->packed.emplace_back(packed[name], find<shapejit_packed_destroy>("packed_destroy"));
    }
    const Quantization& scales = trial.quantization();
    bound->quantization = {scales.x_scale, scales.x_zero, static_cast<float*>(plain["w_scale"]),
                           scales.r_scale, scales.r_zero, scales.y_scale,
                           scales.y_zero};
    shapejit_operands& all = bound->operands;
    std::tie(all.x, all.dy, all.w, all.a, all.b, all.bias, all.residual) =
        std::tie(plain["x"], plain["dy"], plain["w"], plain["a"], plain["b"], plain["bias"],
                 plain["residual"]);
    std::tie(all.packed_w, all.packed_a, all.packed_b) =
        std::tie(packed["w"], packed["a"], packed["b"]);
    std::tie(all.y, all.c, all.dx, all.dw) =
        std::tie(plain["y"], plain["c"], plain["dx"], plain["dw"]);
    if (trial.reference().is_quantized()) all.quantization = &bound->quantization;
    return bound;
  }

  void* library_;
  shapejit_runtime* runtime_ = nullptr;
};

void run(const Build& other, const Target& target, const std::vector<ManifestRow>& rows) {
  constexpr int kMostSets = 64;
  const Build own(nullptr);
  double own_sum = 0;
  double other_sum = 0;
  double logarithms = 0;
  fmt::print("{:<28} {:>10} {:>10} {:>6}\n", "row", "us", "other, us", "ratio");
  for (const ManifestRow& row : rows) {
    const shapejit_kernel* const ours = own.compile(row.problem, target);
    const shapejit_kernel* const theirs = other.compile(row.problem, target);
    const int sets = std::min(verify::sets_beyond_l2(row.problem, target), kMostSets);
    // Uploading and packing would disturb another process's times too.
    const Turn turn;
    const verify::Trial trial(row.problem, target,
                              {.most_terms = 1, .sets = sets, .zero_points = false});
    const auto own_launches = own.bind_all(ours, trial);
    const auto other_launches = other.bind_all(theirs, trial);
    const std::vector<double> seconds = verify::median_seconds(
        {verify::make_timer(target, own_launches), verify::make_timer(target, other_launches)},
        target.is_cuda() ? 5 : 15);
    own_sum += seconds[0] * static_cast<double>(row.count);
    other_sum += seconds[1] * static_cast<double>(row.count);
    logarithms += std::log(seconds[0] / seconds[1]);
    fmt::print("{:<28} {:>10.2f} {:>10.2f} {:>6.3f}  {} | {}\n", row.name, seconds[0] * 1e6,
               seconds[1] * 1e6, seconds[0] / seconds[1], own.plan(ours), other.plan(theirs));
  }
  fmt::print("{:<28} {:>10.2f} {:>10.2f} {:>6.3f}  geometric mean {:.3f}\n", "sum by count",
             own_sum * 1e6, other_sum * 1e6, own_sum / other_sum,
             std::exp(logarithms / static_cast<double>(rows.size())));
}

}  // namespace
}  // namespace shapejit::bench

int main(int argc, char** argv) {
  try {
    if (argc < 4) throw std::invalid_argument("usage: LIBRARY TARGET MANIFEST [FIELD=VALUE]...");
    shapejit::bench::run(shapejit::bench::Build(argv[1]), argv[2],
                         shapejit::read_manifest(argv[3], {argv + 4, argv + argc}));
  } catch (const std::exception& error) {
    std::fprintf(stderr, "shapejit-against: %s\n", error.what());
    return 2;
  }
}
