#include "src/graph/loaded.hpp"

#include <omp.h>

#include <atomic>
#include <climits>
#include <thread>

#include "jit/stopwatch.hpp"
#include "src/checking/verify/timing.hpp"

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

/// One call's checked pointers.
class GraphCall {
 public:
  GraphCall(const LoadedGraph& graph, PointerList<const void*> from, PointerList<void*> to,
            const Workspace& workspace)
      : from_(from), to_(to), temporaries_(static_cast<std::byte*>(workspace.data)) {
    check_pointers(graph.inputs, from, "inputs", graph.target);
    check_pointers(graph.outputs, to, "outputs", graph.target);
    for (std::size_t i = 0; i < to.size(); ++i) {
      for (std::size_t other = 0; other < from.size() + i; ++other) {
        require<InvalidArgument>(
            to[i] != (other < from.size() ? from[other] : to[other - from.size()]),
            graph.outputs[i].name, "is also an input or another output");
      }
    }
    require<InvalidArgument>(
        bytes_of(workspace) >= graph.workspace_size, "workspace",
        "{} bytes are needed and {} were given; see CompiledGraph::make_workspace",
        graph.workspace_size, bytes_of(workspace));
    temporaries_ += -reinterpret_cast<std::uintptr_t>(temporaries_) % kWorkspaceAlignment;
    scratch_ = {temporaries_ + graph.temporary_bytes, graph.scratch_bytes};
  }

  void run(const LoadedGraph::Step& step, void* stream) {
    Binder binder(*step.kernel);
    for (std::size_t row = 0; const LoadedGraph::Operand& operand : step.operands) {
      const void* base = operand.kind == Kind::input    ? from_[operand.index]
                         : operand.kind == Kind::output ? to_[operand.index]
                                                        : temporaries_;
      binder.bind({}, row++,
                  operand.kind == Kind::constant
                      ? operand.constant
                      : static_cast<const std::byte*>(base) + operand.bytes);
    }
    scalars_.quantization.x_zero = step.x_zero;
    binder.run(scalars_, {scratch_, stream});
  }

 private:
  PointerList<const void*> from_;
  PointerList<void*> to_;
  std::byte* temporaries_;
  Workspace scratch_;
  Operands scalars_;
};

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
  GraphCall call(*this, from, to, options.workspace);
  for (const Step& step : steps) call.run(step, options.stream);
}

std::vector<KernelTime> LoadedGraph::profile(PointerList<const void*> from,
                                             PointerList<void*> to) const {
  constexpr int kRounds = 7;
  const Buffer workspace(target, workspace_size);
  GraphCall call(*this, from, to, workspace);
  // The timers take turns, so each kernel finds its inputs, and on the CPU the caches, as in a
  // call.
  std::vector<verify::Timer> timers;
  for (const Step& step : steps) {
    const verify::Launch launch = [&](void* stream) { call.run(step, stream); };
    timers.push_back(target.is_cuda() ? verify::make_timer(target, {launch}) : [launch] {
      const Stopwatch watch;
      launch(nullptr);
      return watch.seconds();
    });
  }
  std::vector<KernelTime> times;
  for (const double seconds : verify::median_seconds(timers, kRounds)) {
    const Step& step = steps[times.size()];
    times.push_back({step.name, LoadedKernel::handle(step.kernel, Origin::memory), seconds});
  }
  return times;
}

namespace graph {

LoadedGraph load(const Planned& planned, const std::vector<Kernel>& kernels, const Target& target,
                 Constants& constants) {
  LoadedGraph loaded{target, planned.inputs, planned.outputs};
  for (std::size_t i = 0; const Step& step : planned.schedule.steps) {
    const Kernel& kernel = kernels[i++];
    LoadedGraph::Step& own = loaded.steps.emplace_back(
        LoadedGraph::Step{step.name, LoadedKernel::of(kernel), {}, step.x_zero});
    for (const Step::Operand& operand : step.operands) {
      const Storage& storage = planned.schedule.storages[operand.storage];
      const bool is_packed = own.kernel->request.operands.at(own.operands.size()).is_packed;
      own.operands.push_back({storage.kind, storage.index, storage.offset + operand.bytes});
      if (storage.kind != Kind::constant) continue;
      const ConstantForm& form = *loaded.constants.emplace_back(
          constants.form_of(storage.recipe, is_packed ? &kernel : nullptr));
      own.operands.back().constant =
          is_packed ? Operand(form.packed)
                    : static_cast<const std::byte*>(form.plain.data()) + operand.bytes;
    }
    loaded.scratch_bytes = std::max(loaded.scratch_bytes, kernel.workspace_size());
  }
  loaded.temporary_bytes = planned.schedule.workspace_bytes;
  const std::size_t used = loaded.temporary_bytes + loaded.scratch_bytes;
  loaded.workspace_size = used > 0 ? used + kWorkspaceAlignment : 0;
  return loaded;
}

std::vector<Kernel> compile_all(const std::vector<Step>& steps, const KernelOfStep& kernel_of) {
  // Layers repeat, and threads that asked for the same kernel would only wait for each other.
  return compile_all(steps, firsts_alike({&steps}), INT_MAX, kernel_of);
}

std::vector<Kernel> compile_all(const std::vector<Step>& steps,
                                const std::vector<std::size_t>& firsts, int most_threads,
                                const KernelOfStep& kernel_of) {
  std::vector<std::optional<Kernel>> compiled(steps.size());
  std::vector<std::exception_ptr> failures(steps.size());
  std::atomic<std::size_t> next = 0;
  const auto work = [&] {
    for (std::size_t i = next++; i < steps.size(); i = next++) {
      try {
        if (firsts[i] == i) compiled[i] = kernel_of(i);
      } catch (const UnsupportedProblem& error) {
        failures[i] = std::make_exception_ptr(
            UnsupportedProblem(error.field(), error.message(), "node " + steps[i].name));
      } catch (...) {
        failures[i] = std::current_exception();
      }
    }
  };
  {
    const auto distinct = static_cast<int>(std::set(firsts.begin(), firsts.end()).size());
    std::vector<std::jthread> helpers;
    while (std::ssize(helpers) + 1 < std::min({omp_get_num_procs(), most_threads, distinct}))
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
