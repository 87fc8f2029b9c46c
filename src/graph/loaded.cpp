#include "src/graph/loaded.hpp"

#include <omp.h>

#include <atomic>
#include <thread>

namespace shapejit {
namespace {

using Kind = graph::Storage::Kind;

constexpr std::size_t kWorkspaceAlignment = 128;

template <class Pointer>
void check_pointers(const std::vector<OperandInfo>& expected, PointerList<Pointer> given,
                    const char* kind, const Target& target) {
  require<InvalidArgument>(given.size() == expected.size(), kind,
                           "the graph has {}, and {} were given", expected.size(), given.size());
  for (std::size_t i = 0; i < given.size(); ++i) {
    const auto alignment = static_cast<std::uintptr_t>(
        target.is_cuda() ? 16 : std::min(size_of(expected[i].dtype), 8));
    require<InvalidArgument>(given[i] != nullptr, expected[i].name, "is missing");
    require<InvalidArgument>(reinterpret_cast<std::uintptr_t>(given[i]) % alignment == 0,
                             expected[i].name, "{} is not aligned to {} bytes", given[i],
                             alignment);
  }
}

template <class Failure>
void name_the_step(const std::string& name, const std::function<void()>& action) {
  try {
    action();
  } catch (const Failure& error) {
    throw Failure(error.field(), error.message(), "node " + name);
  }
}

}  // namespace

std::size_t LoadedGraph::bytes() const {
  std::size_t all = sizeof(*this);
  for (const Step& step : steps) all += sizeof(step) + step.operands.size() * sizeof(Operand);
  std::vector<const LoadedKernel*> kernels;
  for (const Step& step : steps) kernels.push_back(step.kernel.get());
  std::ranges::sort(kernels);
  kernels.erase(std::ranges::unique(kernels).begin(), kernels.end());
  for (const LoadedKernel* kernel : kernels) all += kernel->bytes();
  return all;
}

void LoadedGraph::run(PointerList<const void*> from, PointerList<void*> to,
                      const CallOptions& options) const {
  check_pointers(inputs, from, "inputs", target);
  check_pointers(outputs, to, "outputs", target);
  for (std::size_t i = 0; i < to.size(); ++i) {
    for (std::size_t other = 0; other < from.size() + i; ++other) {
      require<InvalidArgument>(
          to[i] != (other < from.size() ? from[other] : to[other - from.size()]), outputs[i].name,
          "is also an input or another output");
    }
  }
  require<InvalidArgument>(
      bytes_of(options.workspace) >= workspace_size, "workspace",
      "{} bytes are needed and {} were given; see CompiledGraph::make_workspace", workspace_size,
      bytes_of(options.workspace));
  auto* workspace = static_cast<std::byte*>(options.workspace.data);
  workspace += -reinterpret_cast<std::uintptr_t>(workspace) % kWorkspaceAlignment;
  const CallOptions own{{workspace + temporary_bytes, scratch_bytes}, options.stream};
  const Operands none;
  for (const Step& step : steps) {
    Binder binder(*step.kernel);
    for (std::size_t row = 0; const Operand& operand : step.operands) {
      const void* base = operand.kind == Kind::input    ? from[operand.index]
                         : operand.kind == Kind::output ? to[operand.index]
                                                        : workspace;
      binder.bind({}, row++,
                  operand.kind == Kind::constant
                      ? operand.constant
                      : static_cast<const std::byte*>(base) + operand.bytes);
    }
    binder.run(none, own);
  }
}

namespace graph {

LoadedGraph load(const Planned& planned, const std::vector<Kernel>& kernels, const Target& target,
                 Constants& constants) {
  LoadedGraph loaded{target, planned.inputs, planned.outputs};
  for (std::size_t i = 0; const Step& step : planned.schedule.steps) {
    const Kernel& kernel = kernels[i++];
    LoadedGraph::Step& own =
        loaded.steps.emplace_back(LoadedGraph::Step{LoadedKernel::of(kernel), {}});
    for (const Step::Operand& operand : step.operands) {
      const Storage& storage = planned.schedule.storages[operand.storage];
      const bool is_packed = own.kernel->request.operands.at(own.operands.size()).is_packed;
      own.operands.push_back({storage.kind, storage.index, storage.offset + operand.bytes});
      if (is_packed) {
        own.operands.back().constant =
            loaded.packed.emplace_back(constants.packed(planned.network, storage.index, kernel));
      } else if (storage.kind == Kind::constant) {
        const Buffer& values =
            loaded.constants.emplace_back(constants.plain(planned.network, storage.index));
        own.operands.back().constant = static_cast<const std::byte*>(values.data()) + operand.bytes;
      }
    }
    loaded.scratch_bytes = std::max(loaded.scratch_bytes, kernel.workspace_size());
  }
  loaded.temporary_bytes = planned.schedule.workspace_bytes;
  const std::size_t used = loaded.temporary_bytes + loaded.scratch_bytes;
  loaded.workspace_size = used > 0 ? used + kWorkspaceAlignment : 0;
  return loaded;
}

std::vector<Kernel> compile_all(const std::vector<Step>& steps,
                                const std::function<Kernel(std::size_t step)>& kernel_of) {
  // Layers repeat, and threads that asked for the same kernel would only wait for each other.
  std::map<std::string, std::size_t> first_with_line;
  std::vector<std::size_t> firsts;
  for (const Step& step : steps)
    firsts.push_back(first_with_line.emplace(step.problem.line(), firsts.size()).first->second);
  std::vector<std::optional<Kernel>> compiled(steps.size());
  std::vector<std::exception_ptr> failures(steps.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < steps.size(); i = next++) {
      try {
        if (firsts[i] == i)
          name_the_step<UnsupportedProblem>(steps[i].name, [&] { compiled[i] = kernel_of(i); });
      } catch (...) {
        failures[i] = std::current_exception();
      }
    }
  };
  {
    std::vector<std::jthread> helpers;
    while (helpers.size() + 1 < std::min<std::size_t>(omp_get_num_procs(), first_with_line.size()))
      helpers.emplace_back(work);
    work();
  }
  std::vector<Kernel> kernels;
  for (const std::size_t first : firsts) {
    if (failures[first]) std::rethrow_exception(failures[first]);
    kernels.push_back(compiled[first].value());
  }
  return kernels;
}

}  // namespace graph
}  // namespace shapejit
