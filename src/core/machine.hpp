#pragma once

#include <cstdint>
#include <string>

#include "jit/x86/isa.hpp"
#include "shapejit/target.hpp"

namespace shapejit {

/// A target resolved against this host: the architecture to plan for, and where its code runs.
struct Machine {
  /// Throws TargetUnavailable if the target names hardware, not an architecture, that is missing.
  explicit Machine(const Target& requested);

  /// Differs between any two targets, and between two times when one means different devices.
  static std::uint64_t identity_of(const Target& target);

  bool is_cuda() const { return architecture.is_cuda(); }
  int sm() const { return architecture.architecture_; }
  x86::Isa isa() const { return static_cast<x86::Isa>(architecture.architecture_); }

  /// Finds the hardware of a named architecture. Kept apart from the constructor, so that planning
  /// and prewarming never start the CUDA driver.
  void locate();
  /// Throws TargetUnavailable if locate() found none.
  void check_present() const;
  /// The target that names the located hardware.
  Target target() const;

  Target architecture;
  int device = -1;
  std::string absence;  ///< Why the code cannot run here; empty if it can.
};

}  // namespace shapejit
