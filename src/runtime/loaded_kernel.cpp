#include "src/runtime/loaded_kernel.hpp"

#include "jit/x86/perf_map.hpp"

namespace shapejit {

LoadedKernel::LoadedKernel(const Request& loaded, const Plan& plan, cache::Kind code_kind,
                           std::unique_ptr<Executable> code, const Settings& settings)
    : request(loaded),
      target(loaded.machine.target()),
      plan_name(plan.name()),
      algorithm(plan.algorithm()),
      kind(code_kind),
      executable(std::move(code)),
      footprint(executable->footprint()),
      rules(request, footprint),
      executor(settings.executor),
      threads(std::min(settings.threads, footprint.useful_threads)),
      scratch_stride(round_up(footprint.scratch_bytes, Team::kScratchAlignment)),
      workspace_size(threads * scratch_stride + footprint.common_bytes) {
  if (workspace_size > 0) workspace_size += Team::kScratchAlignment;
  // The executable's own numbers, the table of operands, the texts, and the cache's nodes.
  constexpr std::size_t kOnTheHeap = 2560;
  // An expression's nodes, each with its text.
  constexpr std::size_t kPerCharacter = 64;
  charged_bytes = sizeof(*this) + kOnTheHeap + kPerCharacter * request.problem.epilogue().size() +
                  footprint.code_bytes;
  if (!request.varies()) return;
  sizes = std::make_unique<Sizes>(settings);
  sizes->settings.on_event = nullptr;  // A handle outlives what that refers to.
  charged_bytes += Sizes::kMostBytes;
}

LoadedKernel::Pointer LoadedKernel::at(int64_t extent) const {
  const std::string key = std::to_string(extent);
  if (Pointer known = sizes->kernels.follow(key)) return known;
  Pointer sized = sizes->kernels.find(key);
  if (!sized) {
    const Request exact = request.at(extent);
    const x86::PerfName name(sizes->settings.perf_map ? exact.line : std::string_view());
    Executable::Sized code;
    if (exact.has_output()) {
      code = executable->at(extent);
    } else {
      code.plan = std::move(exact.plans().front());
      code.executable = code.plan->load({}, nullptr);
    }
    if (!code.executable) return nullptr;
    sized = sizes->kernels.insert(
        key, std::make_shared<LoadedKernel>(exact, *code.plan, cache::Kind::generic,
                                            std::move(code.executable), sizes->settings));
  }
  sizes->kernels.add_shortcut(key, key);
  return sized;
}

}  // namespace shapejit
