#include "src/core/machine.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "jit/nvrtc/device.hpp"
#include "src/core/checks.hpp"

namespace shapejit {
namespace {

constexpr int kOldestSm = 80;

/// The number that follows `prefix` and ends the name, or -1.
std::int16_t number_after(std::string_view prefix, std::string_view name) {
  if (!name.starts_with(prefix)) return -1;
  std::int16_t number = -1;
  const char* const end = name.data() + name.size();
  return std::from_chars(name.data() + prefix.size(), end, number).ptr == end ? number : -1;
}

bool has_several_gpus() {
  static const bool several = [] {
    try {
      return cuda::devices().size() > 1;
    } catch (const TargetUnavailable&) {
      return false;
    }
  }();
  return several;
}

}  // namespace

Target::Target(std::string_view name) {
  const std::string lower = lower_case(name);
  is_cuda_ = lower.starts_with("cuda");
  if (lower == "cpu" || lower == "cuda") return;
  if (lower == "cpu:avx2") {
    architecture_ = static_cast<std::int16_t>(x86::Isa::avx2);
  } else if (lower == "cpu:avx512") {
    architecture_ = static_cast<std::int16_t>(x86::Isa::avx512);
  } else if (const std::int16_t sm = number_after("cuda:sm_", lower); sm >= 0) {
    require<InvalidArgument>(sm >= kOldestSm, "target",
                             "sm_{} is older than sm_{}, the oldest supported", sm, kOldestSm);
    architecture_ = sm;
  } else {
    device_ = number_after("cuda:", lower);
    require<InvalidArgument>(
        device_ >= 0, "target",
        "expected cpu, cpu:avx2, cpu:avx512, cuda, cuda:N or cuda:sm_NN, got {}", in_quotes(name));
  }
}

std::string Target::name() const {
  if (device_ >= 0) return fmt::format("cuda:{}", device_);
  if (architecture_ == 0) return is_cuda_ ? "cuda" : "cpu";
  if (is_cuda_) return fmt::format("cuda:sm_{}", architecture_);
  return fmt::format("cpu:{}", x86::name_of(static_cast<x86::Isa>(architecture_)));
}

Target Target::architecture() const {
  return Machine(*this).architecture;
}

std::uint64_t Machine::identity_of(const Target& target) {
  const bool follows_context = target.is_cuda_ && target.device_ < 0 && has_several_gpus();
  const std::array<std::int16_t, 4> parts = {
      target.is_cuda_ ? std::int16_t{1} : std::int16_t{0}, target.architecture_, target.device_,
      static_cast<std::int16_t>(follows_context ? cuda::current_device() : 0)};
  return std::bit_cast<std::uint64_t>(parts);
}

Machine::Machine(const Target& requested) : architecture(requested) {
  if (requested.architecture_ != 0) return;
  if (!is_cuda()) {
    const x86::Isa best = x86::host_has(x86::Isa::avx512) ? x86::Isa::avx512 : x86::Isa::avx2;
    require<TargetUnavailable>(x86::host_has(best), "target",
                               "this CPU lacks AVX2 and FMA, which every CPU kernel needs");
    architecture.architecture_ = static_cast<std::int16_t>(best);
    return;
  }
  const auto& devices = cuda::devices();
  device = requested.device_ >= 0 ? requested.device_ : cuda::current_device();
  require<TargetUnavailable>(device < std::ssize(devices), "target",
                             "there is no cuda:{}; this machine has {} GPU(s)", device,
                             devices.size());
  const cuda::Device& gpu = devices[device];
  require<TargetUnavailable>(gpu.sm >= kOldestSm, "target",
                             "{} is sm_{}, older than sm_{}, the oldest supported", gpu.name,
                             gpu.sm, kOldestSm);
  architecture.architecture_ = static_cast<std::int16_t>(gpu.sm);
  architecture.device_ = -1;
}

void Machine::locate() {
  if (!is_cuda()) {
    if (!x86::host_has(isa())) absence = fmt::format("this CPU lacks {}", x86::name_of(isa()));
    return;
  }
  if (device >= 0) return;
  try {
    const auto& devices = cuda::devices();
    const int current = cuda::current_device();
    const auto match = devices[current].sm == sm()
                           ? devices.begin() + current
                           : std::ranges::find(devices, sm(), &cuda::Device::sm);
    if (match == devices.end()) {
      absence = fmt::format("no GPU of this machine is sm_{}", sm());
    } else {
      device = static_cast<int>(match - devices.begin());
    }
  } catch (const TargetUnavailable& error) {
    absence = error.message();
  }
}

void Machine::check_present() const {
  if (!absence.empty()) throw TargetUnavailable("target", absence);
}

Target Machine::target() const {
  if (device < 0) return architecture;
  Target located;
  located.is_cuda_ = true;
  located.device_ = static_cast<std::int16_t>(device);
  return located;
}

}  // namespace shapejit
