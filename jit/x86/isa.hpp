#pragma once

#include <cstdint>
#include <string_view>

namespace shapejit::x86 {

/// Numbered by vector bits. avx2 is x86-64-v3 and avx512 is x86-64-v4.
enum class Isa : std::int16_t { avx2 = 256, avx512 = 512 };

constexpr std::string_view name_of(Isa isa) {
  return isa == Isa::avx512 ? "avx512" : "avx2";
}

constexpr int registers_of(Isa isa) {
  return isa == Isa::avx512 ? 32 : 16;
}

/// Whether this CPU and its operating system run the instructions.
inline bool host_has(Isa isa) {
  __builtin_cpu_init();  // The caller may be a static constructor.
  if (isa == Isa::avx2) return __builtin_cpu_supports("x86-64-v3");
  return __builtin_cpu_supports("x86-64-v4");
}

/// AVX-512's dot product of bytes, which x86-64-v4 does not promise.
inline bool host_has_vnni() {
  return host_has(Isa::avx512) && __builtin_cpu_supports("avx512vnni");
}

inline bool host_is_intel() {
  return __builtin_cpu_is("intel");
}

/// The measured core that the host's is most like.
enum class Family : std::uint8_t { zen3, zen4, zen5, ice_lake };

inline Family host_family() {
  if (!host_has(Isa::avx512)) return Family::zen3;
  // What sets Intel's servers apart is the slow mesh that joins their cores.
  if (host_is_intel()) return Family::ice_lake;
  return __builtin_cpu_is("amdfam19h") ? Family::zen4 : Family::zen5;
}

}  // namespace shapejit::x86
