// Wrappers for what sm_90 added: mbarriers that count bytes, the copy engine (TMA), and clusters.
// sm_80 has plain mbarriers too.
#pragma once

#include "templates/cuda/common/ptx.cuh"

// Orders shared-memory writes that this thread has made or seen before accesses by wgmma and TMA.
DEVICE void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// True in one lane of the warp, which lets the compiler treat what follows as scalar code.
DEVICE bool is_elected() {
  u32 elected;
  asm volatile(
      "{\n"
      ".reg .pred one;\n"
      "elect.sync _|one, 0xFFFFFFFF;\n"
      "selp.u32 %0, 1, 0, one;\n"
      "}"
      : "=r"(elected));
  return elected;
}

// A whole warpgroup calls either of these, and then has kCount registers a thread.
template <int kCount>
DEVICE void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

template <int kCount>
DEVICE void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}

DEVICE void init_mbarrier(u32 barrier, u32 arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

DEVICE void arrive(u32 barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

DEVICE void arrive_if(bool condition, u32 barrier) {
  asm volatile(
      "{ .reg .pred p; setp.ne.u32 p, %1, 0; @p mbarrier.arrive.shared::cta.b64 _, [%0]; }" ::"r"(
          barrier),
      "r"(u32{condition})
      : "memory");
}

// Once this thread's earlier cp.async copies are complete.
DEVICE void arrive_after_copies(u32 barrier) {
  asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(barrier) : "memory");
}

// The barrier's phase then also waits for copies of this many bytes.
DEVICE void arrive_expecting(u32 barrier, u32 bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
               : "memory");
}

#if __CUDA_ARCH__ >= 900
#define WAIT "try_wait"
#else
#define WAIT "test_wait"
#endif

DEVICE void wait_for_mbarrier(u32 barrier, u32 parity) {
  asm volatile(
      "{\n"
      ".reg .pred done;\n"
      "retry:\n"
      "mbarrier." WAIT
      ".parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done bra retry;\n"
      "}" ::"r"(barrier),
      "r"(parity)
      : "memory");
}

// With kMulticast, each of these copies goes to the same place in both blocks of a cluster of two,
// and counts at the barrier of each.
#define COPY(instruction, operands, mask, ...)                                            \
  if constexpr (kMulticast) {                                                             \
    asm volatile(instruction ".multicast::cluster " operands ", " mask ";" ::__VA_ARGS__, \
                 "h"(u16{3})                                                              \
                 : "memory");                                                             \
  } else {                                                                                \
    asm volatile(instruction " " operands ";" ::__VA_ARGS__ : "memory");                  \
  }

template <bool kMulticast = false>
DEVICE void copy_bulk(u32 to, const void* from, u32 bytes, u32 barrier) {
  COPY("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes", "[%0], [%1], %2, [%3]",
       "%4", "r"(to), "l"(from), "r"(bytes), "r"(barrier))
}

// A CUtensorMap, as jit/nvrtc/tensor_map.cpp encodes it: of four axes or, for volumes, five.
// The innermost is first.
struct alignas(64) TensorMap {
  u64 opaque[16];
};

DEVICE void prefetch_map(const TensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

template <bool kMulticast>
DEVICE void copy_box(u32 to, const TensorMap& map, int4 at, u32 barrier){
    COPY("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes",
         "[%0], [%1, {%2, %3, %4, %5}], [%6]", "%7", "r"(to), "l"(&map), "r"(at.x), "r"(at.y),
         "r"(at.z), "r"(at.w), "r"(barrier))}

// Into L2, which may come before the previous grid has ended.
DEVICE void prefetch_box(const TensorMap& map, int4 at) {
  asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];" ::"l"(&map),
               "r"(at.x), "r"(at.y), "r"(at.z), "r"(at.w));
}

// Copies one tap of a run of windows. `corner` is the channel, left, top and image of the first.
template <bool kMulticast>
DEVICE void copy_windows(u32 to, const TensorMap& map, int4 corner, u16 across, u16 down,
                         u32 barrier) {
  COPY("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes",
       "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8}", "%9", "r"(to), "l"(&map), "r"(corner.x),
       "r"(corner.y), "r"(corner.z), "r"(corner.w), "r"(barrier), "h"(across), "h"(down))
}

// Likewise of volumes, where `front` is the depth of the first window.
template <bool kMulticast>
DEVICE void copy_deep_windows(u32 to, const TensorMap& map, int4 corner, int front, u16 across,
                              u16 down, u16 deep, u32 barrier){
    COPY("cp.async.bulk.tensor.5d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes",
         "[%0], [%1, {%2, %3, %4, %5, %6}], [%7], {%8, %9, %10}", "%11", "r"(to), "l"(&map),
         "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(front), "r"(corner.w), "r"(barrier),
         "h"(across), "h"(down), "h"(deep))}
#undef COPY

// At an mbarrier of block `rank` of the cluster.
DEVICE void arrive_at_peer(u32 rank, u32 barrier) {
  asm volatile(
      "{\n"
      ".reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "mbarrier.arrive.shared::cluster.b64 _, [remote];\n"
      "}" ::"r"(barrier),
      "r"(rank)
      : "memory");
}

DEVICE void announce_to_cluster() {
  asm volatile("barrier.cluster.arrive.relaxed.aligned;" ::: "memory");
}

// Like announce_to_cluster, and orders this thread's earlier accesses before those that then wait.
DEVICE void publish_to_cluster() {
  asm volatile("barrier.cluster.arrive.release.aligned;" ::: "memory");
}

// Waits for every thread of the cluster that has not exited.
DEVICE void wait_for_cluster() {
  asm volatile("barrier.cluster.wait.acquire.aligned;" ::: "memory");
}

// Stores to the shared memory of block `rank` of the cluster.
DEVICE void store_to_peer(u32 rank, u32 to, const u32* four) {
  asm volatile(
      "{\n"
      ".reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "st.shared::cluster.v4.b32 [remote], {%2, %3, %4, %5};\n"
      "}" ::"r"(to),
      "r"(rank), "r"(four[0]), "r"(four[1]), "r"(four[2]), "r"(four[3])
      : "memory");
}

DEVICE void store_float_to_peer(u32 rank, u32 to, float value) {
  asm volatile(
      "{\n"
      ".reg .b32 remote;\n"
      "mapa.shared::cluster.u32 remote, %0, %1;\n"
      "st.shared::cluster.f32 [remote], %2;\n"
      "}" ::"r"(to),
      "r"(rank), "f"(value)
      : "memory");
}
