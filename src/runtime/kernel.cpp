#include "shapejit/kernel.hpp"

#include <cmath>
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

/// What a call must give for one operand.
struct Rule {
  const char* name;
  bool taken;
  bool needed;
  std::uintptr_t alignment;
  std::uint64_t format = 0;
};

[[noreturn]] void refuse(const LoadedKernel& kernel, const Rule& rule, const void* pointer,
                         std::uint64_t format) {
  const std::string_view name = rule.name;
  require<InvalidArgument>(pointer != nullptr, name, "the operand is missing");
  require<InvalidArgument>(rule.taken, name, "the operand is given, but \"{}\" does not take it",
                           kernel.request.problem.line());
  if (format != rule.format) {
    require<InvalidArgument>(format != 0, name, "must be packed; pass the result of Kernel::{}",
                             name == "a" ? "pack_a" : "pack");
    require<InvalidArgument>(rule.format != 0, name,
                             "is packed, but this kernel takes a plain pointer");
    throw InvalidArgument(name, "was packed for another kernel; pack it with this one");
  }
  throw InvalidArgument(
      name, fmt::format("{} is not aligned to {} bytes; align it, or compile with a smaller align=",
                        pointer, rule.alignment));
}

/// On the path of every call, so the message is left to refuse().
[[gnu::always_inline]] inline void check(const LoadedKernel& kernel, const Rule& rule,
                                         const void* pointer, std::uint64_t format = 0) {
  // pack() aligns its own result, whatever the problem promises for the caller's pointers.
  const bool aligned =
      format != 0 || (reinterpret_cast<std::uintptr_t>(pointer) & (rule.alignment - 1)) == 0;
  const bool good = pointer == nullptr ? !(rule.taken && rule.needed)
                                       : rule.taken && format == rule.format && aligned;
  if (!good) refuse(kernel, rule, pointer, format);
}

void check_quantization(const Signature& takes, const Quantization& given) {
  const auto check_zero = [](const char* name, std::int32_t zero, DType dtype) {
    const int least = dtype == DType::s8 ? -128 : 0;
    if (zero >= least && zero <= least + 255) return;
    throw InvalidArgument(name, fmt::format("{} is outside the range of {}", zero, to_text(dtype)));
  };
  const auto check_scale = [](const char* name, float scale) {
    require<InvalidArgument>(scale > 0 && std::isfinite(scale), name,
                             "must be positive and finite, got {}", scale);
  };
  check_zero("x_zero", given.x_zero, takes.dtype);
  if (takes.out_dtype != DType::s32) check_scale("x_scale", given.x_scale);
  if (size_of(takes.out_dtype) != 1) return;
  check_zero("y_zero", given.y_zero, takes.out_dtype);
  check_scale("y_scale", given.y_scale);
  if (!takes.residual) return;
  check_zero("r_zero", given.r_zero, takes.out_dtype);
  check_scale("r_scale", given.r_scale);
}

/// The operands that an Executable calls x, w and y.
struct Roles {
  const void *first, *second;
  void* output;
  const char* name_of_output;
};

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

LoadedKernel::LoadedKernel(const Request& loaded, std::string plan, cache::Kind code_kind,
                           std::unique_ptr<Executable> code, const Settings& settings)
    : request(loaded),
      target(loaded.machine.target()),
      signature(loaded.signature()),
      alignment(loaded.alignment()),
      plan_name(std::move(plan)),
      kind(code_kind),
      executable(std::move(code)),
      footprint(executable->footprint()),
      x_format(format_id(footprint.packed_x, loaded.machine)),
      w_format(format_id(footprint.packed_w, loaded.machine)),
      executor(settings.executor),
      threads(std::min(settings.threads, footprint.useful_threads)),
      scratch_stride(round_up(footprint.scratch_bytes, Team::kScratchAlignment)),
      workspace_size(scratch_stride == 0 ? 0 : threads * scratch_stride + Team::kScratchAlignment) {
  // The executable's own numbers, the texts, and the cache's nodes.
  constexpr std::size_t kOnTheHeap = 1536;
  charged_bytes = sizeof(*this) + kOnTheHeap + footprint.code_bytes;
}

void Kernel::operator()(const Operands& operands, const CallOptions& options) const {
  const LoadedKernel& kernel = *loaded_;
  const Signature& takes = kernel.signature;
  if (!takes.writes_output) return;
  if (!kernel.request.machine.absence.empty()) kernel.request.machine.check_present();

  const bool images = takes.naming == Naming::x_w_y;
  const bool matrices = takes.naming == Naming::a_b_c;
  const bool gives_dx = takes.naming == Naming::dy_w_dx;
  const bool gives_dw = takes.naming == Naming::x_dy_dw;
  const bool reads = takes.reads_inputs;
  const bool quantized = takes.is_quantized();
  const std::uintptr_t in = kernel.alignment;
  // The wider elements of an 8-bit problem need their own alignment at least.
  const std::uintptr_t wide = std::max<std::uintptr_t>(in, quantized ? 4 : 1);
  const std::uintptr_t out = std::max<std::uintptr_t>(in, std::min(size_of(takes.out_dtype), 8));
  check(kernel, {"x", images || gives_dw, reads, in}, operands.x);
  check(kernel, {"dy", gives_dx || gives_dw, reads, in}, operands.dy);
  check(kernel, {"w", takes.weights && !matrices, reads, in, kernel.w_format}, operands.w.data_,
        operands.w.format_);
  check(kernel, {"a", matrices, reads, in, kernel.x_format}, operands.a.data_, operands.a.format_);
  check(kernel, {"b", matrices, reads, in, kernel.w_format}, operands.b.data_, operands.b.format_);
  check(kernel, {"bias", takes.bias, true, wide}, operands.bias);
  check(kernel, {"residual", takes.residual, true, out}, operands.residual);
  check(kernel, {"y", images, true, out}, operands.y);
  check(kernel, {"c", matrices, true, out}, operands.c);
  check(kernel, {"dx", gives_dx, true, out}, operands.dx);
  check(kernel, {"dw", gives_dw, true, out}, operands.dw);
  check(kernel, {"w_scale", quantized, takes.out_dtype != DType::s32, wide},
        operands.quantization.w_scale);
  if (quantized) check_quantization(takes, operands.quantization);

  const Roles roles = matrices   ? Roles{operands.a.data_, operands.b.data_, operands.c, "c"}
                      : images   ? Roles{operands.x, operands.w.data_, operands.y, "y"}
                      : gives_dx ? Roles{operands.dy, operands.w.data_, operands.dx, "dx"}
                                 : Roles{operands.x, operands.dy, operands.dw, "dw"};
  const auto bytes = [](const void* pointer) { return static_cast<const std::byte*>(pointer); };
  const Call call{.x = bytes(roles.first),
                  .w = bytes(roles.second),
                  .bias = bytes(operands.bias),
                  .residual = bytes(operands.residual),
                  .y = static_cast<std::byte*>(roles.output),
                  .quantization = &operands.quantization,
                  .stream = options.stream,
                  .team = {kernel.executor.get(), kernel.threads,
                           aligned_scratch(kernel, options.workspace), kernel.scratch_stride}};
  if (call.y == call.x || call.y == call.w) {
    throw InvalidArgument(roles.name_of_output,
                          "is also an input; only the residual may be the output");
  }
  kernel.executable->run(call);
}

Packed Kernel::pack(const void* weights, void* stream) const {
  return pack_operand(false, weights, stream);
}

Packed Kernel::pack_a(const void* a, void* stream) const {
  return pack_operand(true, a, stream);
}

Packed Kernel::pack_operand(bool is_a, const void* source, void* stream) const {
  const LoadedKernel& kernel = *loaded_;
  if (!kernel.signature.writes_output || !kernel.signature.reads_inputs) return {};
  const Packing& packing = is_a ? kernel.footprint.packed_x : kernel.footprint.packed_w;
  const char* name = is_a ? "a" : "weights";
  require<InvalidArgument>(!packing.format.empty(), name,
                           "\"{}\" takes a plain pointer here, and nothing packed",
                           problem().line());
  require<InvalidArgument>(source != nullptr, name, "the operand is missing");
  kernel.request.machine.check_present();
  const Packed packed(Buffer(target(), packing.packed_bytes),
                      is_a ? kernel.x_format : kernel.w_format);
  repack(packed, source, stream);
  return packed;
}

void Kernel::repack(const Packed& packed, const void* source, void* stream) const {
  const LoadedKernel& kernel = *loaded_;
  if (!kernel.signature.writes_output || !kernel.signature.reads_inputs) return;
  require<InvalidArgument>(accepts(packed), "packed", "was not packed for this kernel");
  require<InvalidArgument>(source != nullptr, "source", "the operand is missing");
  const Machine& machine = kernel.request.machine;
  const Input which = packed.format_ == kernel.x_format ? Input::x : Input::w;
  const Packing& packing =
      which == Input::x ? kernel.footprint.packed_x : kernel.footprint.packed_w;
  const Buffer& memory = packed.buffer_;
  if (machine.is_cuda()) {
    std::vector<std::byte> fetched(packing.source_bytes);
    std::vector<std::byte> staged(packing.packed_bytes);
    cuda::copy(machine.device, fetched.data(),
               static_cast<const std::byte*>(source) - packing.source_origin, fetched.size(),
               stream);
    kernel.executable->pack(which, fetched.data() + packing.source_origin, staged.data());
    memory.upload(staged.data(), stream);
  } else {
    std::memset(memory.data(), 0, memory.size());
    kernel.executable->pack(which, static_cast<const std::byte*>(source),
                            static_cast<std::byte*>(memory.data()));
  }
}

bool Kernel::accepts(const Packed& packed) const noexcept {
  return packed.format_ != 0 &&
         (packed.format_ == loaded_->w_format || packed.format_ == loaded_->x_format);
}

GemmFunction Kernel::function() const {
  require<UnsupportedProblem>(loaded_->footprint.function != nullptr, "",
                              "\"{}\" has no bare function; call the handle", problem().line());
  loaded_->request.machine.check_present();
  return loaded_->footprint.function;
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

bool Kernel::is_tuned() const noexcept {
  return loaded_->kind == cache::Kind::tuned;
}

bool Kernel::is_generic() const noexcept {
  return loaded_->kind == cache::Kind::generic;
}

const std::string& Kernel::plan() const noexcept {
  return loaded_->plan_name;
}

}  // namespace shapejit
