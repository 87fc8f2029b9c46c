#pragma once

#include <unistd.h>

#include "jit/arithmetic.hpp"
#include "jit/x86/isa.hpp"

namespace shapejit {

/// One core, as the CPU planners see it. The figures steer the choice of a plan and never its
/// correctness. Rates are per cycle, measured on Zen 5.
struct CpuModel {
  explicit CpuModel(x86::Isa vector_isa) : isa(vector_isa), lanes(x86::lanes_of(vector_isa)) {}

  static constexpr double kHertz = 4e9;
  static constexpr double kFmasPerCycle = 2;
  /// Independent FMAs that keep both pipes full.
  static constexpr double kFmasInFlight = 8;
  static constexpr double kL3BytesPerCycle = 20;
  static constexpr double kMemoryBytesPerCycle = 9;
  /// The part of the last-level cache that one core can count on.
  static constexpr double kL3Bytes = 16 << 20;

  static int64_t l2_bytes() {
    static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
    return reported > 0 ? reported : 512 << 10;
  }

  /// Cycles to bring `bytes` into L2, when they are part of a set that is read again and again.
  static double fetch_cycles(double bytes, double set_bytes) {
    if (set_bytes <= real(l2_bytes()) / 2) return 0;
    return bytes / (set_bytes <= kL3Bytes ? kL3BytesPerCycle : kMemoryBytesPerCycle);
  }

  x86::Isa isa;
  int64_t lanes;
};

}  // namespace shapejit
