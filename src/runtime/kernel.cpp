#include "shapejit/kernel.hpp"

#include <cstring>
#include <vector>

#include "jit/cache/hash.hpp"
#include "jit/nvrtc/device.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/loaded_kernel.hpp"

namespace shapejit {
namespace {

/// The device is part of the format: one GPU cannot use another's packed weights.
std::uint64_t format_id(const Packing& packing, const Machine& machine) {
  if (packing.format.empty()) return 0;
  return cache::hash64(fmt::format("{} on {}", packing.format, machine.device)) | 1U;
}

void check_pointer(const LoadedKernel& kernel, std::string_view name, const void* pointer,
                   bool taken, bool read = true) {
  if (pointer == nullptr) {
    require<InvalidArgument>(!taken || !read, name, "the operand is missing");
    return;
  }
  if (!taken) {
    throw InvalidArgument(name, fmt::format("the operand is given, but \"{}\" does not take it",
                                            kernel.request.problem.line()));
  }
  require<InvalidArgument>(
      (reinterpret_cast<std::uintptr_t>(pointer) & (kernel.alignment - 1)) == 0, name,
      "{} is not aligned to {} bytes; align it, or compile with a smaller align=", pointer,
      kernel.alignment);
}

void check_format(std::string_view name, std::uint64_t given, std::uint64_t expected) {
  if (given == expected) return;
  require<InvalidArgument>(given != 0, name, "must be packed; pass the result of Kernel::pack");
  require<InvalidArgument>(expected != 0, name, "is packed, but this kernel takes a plain pointer");
  throw InvalidArgument(name, "was packed for another kernel; pack it with this one");
}

std::byte* aligned_scratch(const LoadedKernel& kernel, const Workspace& workspace) {
  if (kernel.workspace_size == 0) return nullptr;
  const std::size_t given = workspace.data != nullptr ? workspace.size : 0;
  require<InvalidArgument>(given >= kernel.workspace_size, "workspace",
                           "{} bytes are needed and {} were given; see Kernel::make_workspace",
                           kernel.workspace_size, given);
  const std::size_t skip =
      -reinterpret_cast<std::uintptr_t>(workspace.data) % Team::kScratchAlignment;
  return static_cast<std::byte*>(workspace.data) + skip;
}

}  // namespace

LoadedKernel::LoadedKernel(const Request& loaded, const Plan& plan, const Code& code,
                           std::shared_ptr<Executor> team_executor, int executor_threads)
    : request(loaded),
      target(loaded.machine.target()),
      signature(loaded.signature()),
      alignment(loaded.alignment()),
      plan_name(plan.name()),
      executable(plan.load(code, nullptr)),
      footprint(executable->footprint()),
      packed_format(format_id(footprint.packing, loaded.machine)),
      executor(std::move(team_executor)),
      threads(std::min(executor_threads, footprint.useful_threads)),
      scratch_stride(round_up(footprint.scratch_bytes, Team::kScratchAlignment)),
      workspace_size(scratch_stride == 0 ? 0 : threads * scratch_stride + Team::kScratchAlignment) {
}

void Kernel::operator()(const Operands& operands, const CallOptions& options) const {
  const LoadedKernel& kernel = *loaded_;
  const Signature& takes = kernel.signature;
  if (!takes.writes_output) return;
  kernel.request.machine.check_present();

  const bool matrices = takes.matrices;
  const Operand& weights = matrices ? operands.b : operands.w;
  if (takes.weights && takes.reads_inputs && weights.data_ != nullptr) {
    check_format(matrices ? "b" : "w", weights.format_, kernel.packed_format);
  }
  check_format("a", operands.a.format_, 0);
  check_pointer(kernel, "x", operands.x, !matrices, takes.reads_inputs);
  // pack() aligns its own result, whatever the problem promises for the caller's pointers.
  if (!takes.weights || weights.format_ == 0 || weights.data_ == nullptr) {
    check_pointer(kernel, matrices ? "b" : "w", weights.data_, takes.weights, takes.reads_inputs);
  }
  check_pointer(kernel, matrices ? "w" : "b", (matrices ? operands.w : operands.b).data_, false);
  check_pointer(kernel, "a", operands.a.data_, matrices, takes.reads_inputs);
  check_pointer(kernel, "bias", operands.bias, takes.bias);
  check_pointer(kernel, "residual", operands.residual, takes.residual);
  check_pointer(kernel, "y", operands.y, !matrices);
  check_pointer(kernel, "c", operands.c, matrices);

  const Call call{.x = matrices ? operands.a.data_ : operands.x,
                  .w = weights.data_,
                  .bias = operands.bias,
                  .residual = operands.residual,
                  .y = matrices ? operands.c : operands.y,
                  .stream = options.stream,
                  .team = {kernel.executor.get(), kernel.threads,
                           aligned_scratch(kernel, options.workspace), kernel.scratch_stride}};
  require<InvalidArgument>(call.y != call.x && call.y != call.w, matrices ? "c" : "y",
                           "is also an input; only the residual may be the output");
  kernel.executable->run(call);
}

Packed Kernel::pack(const void* weights, void* stream) const {
  const LoadedKernel& kernel = *loaded_;
  if (!kernel.signature.writes_output || !kernel.signature.reads_inputs) return {};
  const Machine& machine = kernel.request.machine;
  const Packing& packing = kernel.footprint.packing;
  require<InvalidArgument>(kernel.packed_format != 0, "weights", "\"{}\" takes nothing packed",
                           problem().line());
  require<InvalidArgument>(weights != nullptr, "weights", "the operand is missing");
  machine.check_present();

  const Buffer packed(target(), packing.packed_bytes);
  if (machine.is_cuda()) {
    std::vector<std::byte> source(packing.source_bytes);
    std::vector<std::byte> staged(packing.packed_bytes);
    cuda::copy(machine.device, source.data(), weights, source.size(), stream);
    kernel.executable->pack(source.data(), staged.data());
    packed.upload(staged.data(), stream);
  } else {
    std::memset(packed.data(), 0, packed.size());
    kernel.executable->pack(weights, packed.data());
  }
  return {packed, kernel.packed_format};
}

std::size_t Kernel::workspace_size() const noexcept {
  return loaded_->workspace_size;
}

const Problem& Kernel::problem() const noexcept {
  return loaded_->request.problem;
}

const Target& Kernel::target() const noexcept {
  return loaded_->target;
}

const std::string& Kernel::plan() const noexcept {
  return loaded_->plan_name;
}

}  // namespace shapejit
