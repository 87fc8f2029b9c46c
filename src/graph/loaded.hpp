// A schedule with its kernels and constants, ready to be called.
#pragma once

#include "src/graph/source.hpp"
#include "src/runtime/loaded_kernel.hpp"

namespace shapejit {

struct LoadedGraph {
  struct Operand {
    graph::Storage::Kind kind;
    int index;  ///< As in a Storage.
    int64_t bytes;
    shapejit::Operand constant{};
  };
  struct Step {
    std::string name;
    LoadedKernel::Pointer kernel;
    std::vector<Operand> operands;
    std::int32_t x_zero;
  };

  /// For the cache of extents.
  std::size_t bytes() const;
  void run(PointerList<const void*> from, PointerList<void*> to, const CallOptions& options) const;
  std::vector<KernelTime> profile(PointerList<const void*> from, PointerList<void*> to) const;

  Target target;
  std::vector<OperandInfo> inputs, outputs;
  std::vector<Step> steps{};
  std::vector<graph::SharedForm> constants{};
  /// The temporaries come first, and then the kernels' scratch.
  std::size_t temporary_bytes = 0, scratch_bytes = 0;
  std::size_t workspace_size = 0;
};

namespace graph {

/// `kernels` has one for each step.
LoadedGraph load(const Planned& planned, const std::vector<Kernel>& kernels, const Target& target,
                 Constants& constants);

using KernelOfStep = std::function<Kernel(std::size_t step)>;

/// In parallel. An error names its step.
std::vector<Kernel> compile_all(const std::vector<Step>& steps, const KernelOfStep& kernel_of);
/// Likewise, where `firsts` has for each step the first one with the same problem.
std::vector<Kernel> compile_all(const std::vector<Step>& steps,
                                const std::vector<std::size_t>& firsts, int most_threads,
                                const KernelOfStep& kernel_of);

}  // namespace graph
}  // namespace shapejit
