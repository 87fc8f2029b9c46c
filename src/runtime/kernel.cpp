#include "shapejit/kernel.hpp"

#include <cstring>

#include "jit/nvrtc/device.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/sized_call.hpp"

namespace shapejit {
namespace {

/// False for an empty problem or an empty sum, whose operands may be null.
bool has_work_for_inputs(const LoadedKernel& kernel) {
  return kernel.rules.has_output && !is_empty(kernel.request.operands.front());
}

void pack_on_gpu(const LoadedKernel& kernel, std::size_t input, const std::byte* source,
                 std::byte* packed, void* stream) {
  const int device = kernel.request.machine.device;
  const std::uintptr_t element_bytes = size_of(kernel.request.operands[input].dtype);
  if (cuda::is_device_memory(device, source) &&
      reinterpret_cast<std::uintptr_t>(source) % element_bytes == 0) {
    kernel.executable->pack(input, source, packed, stream);
    return;
  }
  const Packing& packing = kernel.footprint.packed.at(input);
  const Buffer uploaded(kernel.target, packing.source_bytes);
  uploaded.upload(source - packing.source_origin, stream);
  kernel.executable->pack(input,
                          static_cast<const std::byte*>(uploaded.data()) + packing.source_origin,
                          packed, stream);
  cuda::wait(device, stream);
}

}  // namespace

void Kernel::operator()(const Operands& operands, const CallOptions& options) const {
  if (options.extent || loaded_->sizes) [[unlikely]] {
    const SizedCall call(*loaded_, options);
    Binder(call.kernel()).run(operands, call.options());
    return;
  }
  Binder(*loaded_).run(operands, options);
}

Packed Kernel::pack(const void* weights, void* stream) const {
  return pack_input(kSecondFactor, nullptr, weights, stream);
}

Packed Kernel::pack_a(const void* a, void* stream) const {
  return pack_input(kFirstFactor, nullptr, a, stream);
}

Packed Kernel::pack_into(void* memory, const void* weights, void* stream) const {
  constexpr std::uintptr_t kAlignment = 64;
  require<InvalidArgument>(memory != nullptr || packed_size() == 0, "memory", "must not be null");
  require<InvalidArgument>(reinterpret_cast<std::uintptr_t>(memory) % kAlignment == 0, "memory",
                           "{} is not aligned to {} bytes", memory, kAlignment);
  return pack_input(kSecondFactor, memory, weights, stream);
}

std::size_t Kernel::packed_size() const noexcept {
  return has_work_for_inputs(*loaded_) ? loaded_->footprint.packed[kSecondFactor].packed_bytes : 0;
}

/// With no `memory` it allocates some, and waits.
Packed Kernel::pack_input(std::size_t index, void* memory, const void* source, void* stream) const {
  const LoadedKernel& kernel = *loaded_;
  if (!has_work_for_inputs(kernel)) return {};
  const Machine& machine = kernel.request.machine;
  const Packing& packing = kernel.footprint.packed.at(index);
  const char* name = index == kFirstFactor ? "a" : "weights";
  require<InvalidArgument>(!packing.format.empty(), name,
                           "\"{}\" takes a plain pointer here, and nothing packed",
                           problem().line());
  require<InvalidArgument>(source != nullptr, name, "the operand is missing");
  machine.check_present();
  const bool waits = machine.is_cuda() && memory == nullptr;
  if (waits) cuda::check_not_capturing(machine.device, stream);
  Buffer buffer(target(), memory == nullptr ? packing.packed_bytes : 0);
  if (memory != nullptr) {
    buffer.memory_ = {std::shared_ptr<void>(), memory};
    buffer.size_ = packing.packed_bytes;
  }
  const Packed packed(buffer, kernel.rules.rows[index].format);
  repack(packed, source, stream);
  if (waits) cuda::wait(machine.device, stream);
  return packed;
}

void Kernel::repack(const Packed& packed, const void* source, void* stream) const {
  const LoadedKernel& kernel = *loaded_;
  if (!has_work_for_inputs(kernel)) return;
  require<InvalidArgument>(accepts(packed), "packed", "was not packed for this kernel");
  require<InvalidArgument>(source != nullptr, "source", "the operand is missing");
  const std::size_t input =
      packed.format_ == kernel.rules.rows[kFirstFactor].format ? kFirstFactor : kSecondFactor;
  const auto* from = static_cast<const std::byte*>(source);
  auto* to = static_cast<std::byte*>(packed.buffer_.data());
  if (kernel.request.machine.is_cuda()) {
    pack_on_gpu(kernel, input, from, to, stream);
  } else {
    std::memset(to, 0, packed.size());
    kernel.executable->pack(input, from, to, nullptr);
  }
}

bool Kernel::accepts(const Packed& packed) const noexcept {
  return packed.format_ != 0 &&
         std::ranges::count(loaded_->rules.rows, packed.format_, &CallRules::Row::format) > 0;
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

const std::string& Kernel::algorithm() const noexcept {
  return loaded_->algorithm;
}

}  // namespace shapejit
