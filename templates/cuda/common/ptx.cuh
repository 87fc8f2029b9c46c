// Named wrappers for the PTX that the templates use, in place of the toolkit's headers.
// Shared memory is addressed by 32-bit offsets throughout.
#pragma once

#include "templates/layouts.hpp"

#define DEVICE __device__ __forceinline__

namespace layout = shapejit::layout;
using layout::format_of, layout::kLineBytes, layout::Method, layout::permuted, layout::swizzled;

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned;
using u64 = unsigned long long;

// A prelude lists the operands of its formula in this.
template <class... Operands>
struct OperandList {
  static constexpr int kCount = sizeof...(Operands);
};

// The block's dynamic shared memory, aligned as the 128-byte swizzle needs.
DEVICE u32 shared_memory() {
  extern __shared__ __align__(1024) char memory[];
  return static_cast<u32>(__cvta_generic_to_shared(memory));
}

// A value that is computed here, and not taken apart. Constant offsets from such a pointer are
// free.
template <class Value>
DEVICE Value opaque(Value value) {
  asm volatile("" : "+l"(value));
  return value;
}

// For the counter of a loop that stays rolled, before it is divided. NVRTC 13.0 does the remainder
// of a small counter in 8 bits, and has been seen to move a constant out of that, so that it wraps.
template <class Counter>
DEVICE Counter unbounded(Counter counter) {
  if constexpr (sizeof(Counter) == 4) asm("" : "+r"(counter));
  if constexpr (sizeof(Counter) == 8) asm("" : "+l"(counter));
  return counter;
}

template <class Pointee>
DEVICE const Pointee* opaque_global(const Pointee* pointer) {
  pointer = opaque(pointer);
  __builtin_assume(__isGlobal(pointer));
  return pointer;
}

template <int kWords>
DEVICE void store_shared(u32 to, const u32 (&words)[kWords]) {
  if constexpr (kWords == 1) {
    asm volatile("st.shared.b32 [%0], %1;" ::"r"(to), "r"(words[0]) : "memory");
  } else if constexpr (kWords == 2) {
    asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(to), "r"(words[0]), "r"(words[1])
                 : "memory");
  } else {
    asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(to), "r"(words[0]), "r"(words[1]),
                 "r"(words[2]), "r"(words[3])
                 : "memory");
  }
}

template <int kWords>
DEVICE void load_shared(u32* words, u32 from) {
  if constexpr (kWords == 1) {
    asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(from));
  } else if constexpr (kWords == 2) {
    asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(words[0]), "=r"(words[1]) : "r"(from));
  } else {
    asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(from));
  }
}

DEVICE void store_global(void* to, const u32 (&words)[4]) {
  asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(to), "r"(words[0]), "r"(words[1]),
               "r"(words[2]), "r"(words[3]));
}

// With a plain `if`, the compiler may put the words' first use beside the load, and wait there.
template <int kWords>
DEVICE void load_or_zero(u32 (&words)[kWords], const void* from, bool valid) {
#pragma unroll
  for (u32& word : words) word = 0;
  if constexpr (kWords == 2) {
    asm volatile("{ .reg .pred p; setp.ne.b32 p, %3, 0; @p ld.global.v2.b32 {%0, %1}, [%2]; }"
                 : "+r"(words[0]), "+r"(words[1])
                 : "l"(from), "r"(u32(valid)));
  } else {
    asm volatile(
        "{ .reg .pred p; setp.ne.b32 p, %5, 0; @p ld.global.v4.b32 {%0, %1, %2, %3}, [%4]; }"
        : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3])
        : "l"(from), "r"(u32(valid)));
  }
}

// With `whole_line`, L2 fetches all of the line that a copy is in. `through_l1` spares L2 a few
// lines that every block asks for, again and again; copies of under 16 bytes always pass through
// it.
enum class Fetch { plain, whole_line, through_l1 };

// Copies from global to shared memory in the background. It reads only the first `read` bytes, and
// writes zeros for the rest.
template <int kBytes, Fetch kFetch = Fetch::plain>
DEVICE void copy_part_async(u32 to, const void* from, int read) {
#define COPY(how) \
  asm volatile("cp.async." how " [%0], [%1], %2, %3;" ::"r"(to), "l"(from), "n"(kBytes), "r"(read))
  constexpr bool kSkipsL1 = kBytes == 16 && kFetch != Fetch::through_l1;
  if constexpr (kSkipsL1 && kFetch == Fetch::plain) COPY("cg.shared.global");
  if constexpr (kSkipsL1 && kFetch != Fetch::plain) COPY("cg.shared.global.L2::128B");
  if constexpr (!kSkipsL1 && kFetch == Fetch::plain) COPY("ca.shared.global");
  if constexpr (!kSkipsL1 && kFetch != Fetch::plain) COPY("ca.shared.global.L2::128B");
#undef COPY
}

template <int kBytes, Fetch kFetch = Fetch::plain>
DEVICE void copy_async(u32 to, const void* from, bool valid) {
  copy_part_async<kBytes, kFetch>(to, from, valid ? kBytes : 0);
}

DEVICE void commit_copies() {
  asm volatile("cp.async.commit_group;" ::: "memory");
}

template <int kGroupsLeft>
DEVICE void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kGroupsLeft) : "memory");
}

// Unlike __syncthreads, warps may reach it at different places in the code.
DEVICE void sync_all_threads() {
  asm volatile("barrier.sync 0;" ::: "memory");
}

// A barrier among the block's first kCount threads.
template <int kCount>
DEVICE void sync_first_threads() {
  asm volatile("bar.sync 1, %0;" ::"n"(kCount) : "memory");
}

// Likewise for one of several teams of kCount threads, counted from 0.
template <int kCount>
DEVICE void sync_team(u32 team) {
  asm volatile("bar.sync %0, %1;" ::"r"(team + 1), "n"(kCount) : "memory");
}

// Under programmatic dependent launch, a grid starts while the stream's previous one still runs.
// Until this call it may read only packed weights, which are complete by then.
DEVICE void wait_for_previous_grid() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

DEVICE void let_next_grid_start() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Asks for a line of 128 bytes. L2 is coherent, so this may come before the previous grid has
// ended.
DEVICE void prefetch_line(const void* from) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(from));
}

// Likewise, in the background. The address and the size are multiples of 16.
DEVICE void prefetch_bulk(const void* from, u32 bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
#endif
}

// Unlike fmaxf and fminf, these keep a NaN.
DEVICE float at_least(float value, float bound) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

DEVICE float at_most(float value, float bound) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(value) : "f"(bound));
  return value;
}

// These are within 2 units in the last place. The last two take subnormal numbers for 0.
DEVICE float approximate_quotient(float dividend, float divisor) {
  asm("div.full.f32 %0, %0, %1;" : "+f"(dividend) : "f"(divisor));
  return dividend;
}

DEVICE float approximate_root(float value) {
  asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
  return value;
}

DEVICE float approximate_reciprocal(float value) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

DEVICE float approximate_exp2(float value) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(value));
  return value;
}

DEVICE float f16_to_float(u16 bits) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(bits));
  return wide;
}

// Rounds to nearest even; `low` gets the lower address.
template <bool kAsBf16>
DEVICE u32 to_half_pair(float low, float high) {
  u32 pair;
  if constexpr (kAsBf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

// x y + addend, for two halves in each.
template <bool kAsBf16>
DEVICE u32 half_pair_fma(u32 x, u32 y, u32 addend) {
  if constexpr (kAsBf16) {
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(addend));
  } else {
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(x) : "r"(y), "r"(addend));
  }
  return x;
}

// (word & kMask) | others. The compiler would make two instructions of two constants.
template <u32 kMask>
DEVICE u32 masked_into(u32 word, u32 others) {
  asm("lop3.b32 %0, %0, %1, %2, 0xEA;" : "+r"(word) : "n"(kMask), "r"(others));
  return word;
}

DEVICE u32 round_to_tf32(u32 bits) {
  asm("cvt.rna.tf32.f32 %0, %0;" : "+r"(bits));
  return bits;
}

DEVICE int add_signed_bytes(int sum, u32 bytes) {
  asm("dp4a.s32.s32 %0, %1, 0x01010101, %0;" : "+r"(sum) : "r"(bytes));
  return sum;
}
