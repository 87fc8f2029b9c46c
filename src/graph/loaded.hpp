// A schedule with its kernels and constants, ready to be called.
#pragma once

#include <mutex>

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
    LoadedKernel::Pointer kernel;
    std::vector<Operand> operands;
  };

  /// For the cache of extents.
  std::size_t bytes() const;
  void run(PointerList<const void*> from, PointerList<void*> to, const CallOptions& options) const;

  Target target;
  std::vector<OperandInfo> inputs, outputs;
  std::vector<Step> steps{};
  std::vector<Buffer> constants{};
  std::vector<Packed> packed{};
  /// The temporaries come first, and then the kernels' scratch.
  std::size_t temporary_bytes = 0, scratch_bytes = 0;
  std::size_t workspace_size = 0;
};

namespace graph {

/// The constants of one graph on one target. Each is worked out, uploaded and packed once, however
/// many steps and extents use it.
class Constants {
 public:
  Constants(Runtime runtime, const Target& target, HostValues given)
      : runtime_(std::move(runtime)), target_(target), given_(std::move(given)) {}

  Buffer plain(const Network& network, Id id);
  Packed packed(const Network& network, Id id, const Kernel& kernel);

 private:
  struct Forms {
    Buffer plain;
    std::vector<Packed> packed;
  };

  Forms& forms_of(const Network& needed);
  Buffer on_host(const Network& needed) const;

  Runtime runtime_;
  Target target_;
  HostValues given_;
  std::map<std::string, Forms> by_recipe_;
};

/// `kernels` has one for each step.
LoadedGraph load(const Planned& planned, const std::vector<Kernel>& kernels, const Target& target,
                 Constants& constants);

/// In parallel. An error names its step.
std::vector<Kernel> compile_all(const std::vector<Step>& steps,
                                const std::function<Kernel(std::size_t step)>& kernel_of);

}  // namespace graph
}  // namespace shapejit
