#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "shapejit/export.hpp"

namespace shapejit {

/// What to compile for: hardware of this machine ("cpu", "cuda", "cuda:1") or an architecture,
/// which need not be present ("cpu:avx2", "cpu:avx512", "cuda:sm_90").
class SHAPEJIT_API Target {
 public:
  /// "cpu".
  Target() = default;
  /// Throws InvalidArgument for an unknown name. Touches no hardware.
  Target(std::string_view name);
  Target(const std::string& name) : Target(std::string_view(name)) {}
  Target(const char* name) : Target(std::string_view(name)) {}

  std::string name() const;
  bool is_cuda() const noexcept { return is_cuda_; }

  /// The architecture this target stands for here, such as "cuda:sm_90" for "cuda". Throws
  /// TargetUnavailable if it names hardware that this machine lacks.
  Target architecture() const;

 private:
  friend struct Machine;
  bool is_cuda_ = false;
  std::int16_t architecture_ = 0;  // Vector bits or SM version; 0 is whatever is here.
  std::int16_t device_ = -1;       // -1 is the current one.
};

}  // namespace shapejit
