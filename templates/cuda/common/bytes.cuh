// Up to 16 bytes that move as one, in global or shared memory.
#pragma once

#include "templates/cuda/common/basics.cuh"

// A plain copy of the struct is sometimes split into words, where these stay one access.
template <int kCount>
struct Bytes {
  static DEVICE Bytes at(const void* from) {
    if constexpr (kCount == 16) {
      const uint4 all = *static_cast<const uint4*>(from);
      return {all.x, all.y, all.z, all.w};
    } else if constexpr (kCount == 8) {
      const uint2 all = *static_cast<const uint2*>(from);
      return {all.x, all.y};
    } else {
      return {*static_cast<const Word*>(from)};
    }
  }

  DEVICE void store(void* to) const {
    if constexpr (kCount == 16) {
      *static_cast<uint4*>(to) = {words[0], words[1], words[2], words[3]};
    } else if constexpr (kCount == 8) {
      *static_cast<uint2*>(to) = {words[0], words[1]};
    } else {
      *static_cast<Word*>(to) = words[0];
    }
  }

  using Word = Either<kCount == 1, u8, Either<kCount == 2, u16, u32>>;
  u32 words[ceil_div(kCount, 4)];
};

// How far an address is past a multiple of so many bytes.
DEVICE u32 misalignment(const void* address, u32 bytes = 16) {
  return reinterpret_cast<u64>(address) % bytes;
}

// The 16 bytes that start `offset` into `low`, and go on in `high`.
DEVICE Bytes<16> shifted(const Bytes<16>& low, const Bytes<16>& high, u32 offset) {
  u32 words[8];
#pragma unroll
  for (int i = 0; i < 4; ++i) words[i] = low.words[i], words[i + 4] = high.words[i];
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = offset & 8 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = offset & 4 ? words[i + 1] : words[i];
  Bytes<16> result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result.words[i] = __funnelshift_r(words[i], words[i + 1], offset * 8);
  return result;
}

template <class Value>
DEVICE Value& in_shared(u32 address) {
  return *static_cast<Value*>(__cvta_shared_to_generic(address));
}

// Copies kCount runs of kBytes to shared memory, shared out among kThreads threads. locate(i)
// gives run i's Transfer. Runs too short for cp.async go through registers, some at a time.
struct Transfer {
  u32 to;
  const void* from;
  bool valid = true;  // If not, zeros are written.
};

template <int kBytes, u32 kCount, u32 kThreads, class Locate>
DEVICE void copy_to_shared(u32 thread, const Locate& locate) {
  constexpr u32 kPasses = ceil_div(kCount, kThreads);
  constexpr u32 kBatch = ceil_div(kPasses, ceil_div(kPasses, 16));
#pragma unroll 1
  for (u32 first = 0; first < kPasses; first += kBatch) {
    Bytes<kBytes> held[kBatch];
    u32 places[kBatch];
    const auto exists = [&](u32 i) {
      return (kPasses == kBatch && (i + 1) * kThreads <= kCount) ||
             (first + i) * kThreads + thread < kCount;
    };
#pragma unroll
    for (u32 i = 0; i < kBatch; ++i) {
      if (!exists(i)) continue;
      const Transfer run = locate((first + i) * kThreads + thread);
      places[i] = run.to;
      if constexpr (kBytes >= 4) {
        copy_async<kBytes>(run.to, run.from, run.valid);
      } else {
        held[i] = run.valid ? Bytes<kBytes>::at(run.from) : Bytes<kBytes>{};
      }
    }
#pragma unroll
    for (u32 i = 0; i < kBatch; ++i) {
      if (kBytes < 4 && exists(i)) held[i].store(&in_shared<u8>(places[i]));
    }
  }
}
