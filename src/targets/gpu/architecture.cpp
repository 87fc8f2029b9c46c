#include "src/targets/gpu/architecture.hpp"

#include <algorithm>

#include "jit/nvrtc/device.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kKilobyte = 1024;

}  // namespace

Architecture::Architecture(const Machine& machine)
    : sm(machine.sm()),
      has_fast_f64(sm == 90 &&
                   (machine.device < 0 || cuda::devices()[machine.device].f32_per_f64 <= 2)),
      fmas_per_cycle(sm == 80 ? 64 : 128) {
  const auto set = [&](int64_t count, int64_t shared_kb, int64_t resident, double gigahertz,
                       double macs, double terabytes) {
    multiprocessors = count;
    shared_bytes = shared_kb * kKilobyte;
    threads = resident;
    hertz = gigahertz * 1e9;
    macs_per_cycle = macs;
    memory_bytes_per_second = terabytes * 1e12;
  };
  if (sm == 80) {
    set(108, 164, 2048, 1.41, 1024, 1.7);  // A100
  } else if (sm == 90) {
    set(132, 228, 2048, 1.755, 1280, 4.0);  // H200
  } else if (sm == 100 || sm == 103) {
    set(148, 228, 2048, 1.85, 1024, 7.0);  // B200
  } else if (sm < 89) {
    set(82, 100, 1536, 1.7, 256, 0.85);  // RTX 3090
  } else if (sm == 89) {
    set(128, 100, 1536, 2.5, 256, 0.9);  // RTX 4090
  } else {
    set(170, 100, 1536, 2.4, 256, 1.6);  // RTX 5090
  }
}

int64_t Architecture::resident_blocks(int64_t block_threads, int64_t thread_registers,
                                      int64_t block_shared_bytes) const {
  constexpr int64_t kMostRegistersPerThread = 256;
  constexpr int64_t kMostBlocks = 16;
  // A warp's registers come from one of four files, each with 512 for every lane.
  const int64_t warps = 4 * (512 / round_up(thread_registers, 8));
  if (thread_registers > kMostRegistersPerThread) return 0;
  return std::min({shared_bytes / round_up(block_shared_bytes + kKilobyte, 128),
                   std::min(32 * warps, threads) / block_threads, kMostBlocks});
}

int64_t Architecture::l1_bytes(int64_t blocks, int64_t block_shared_bytes) const {
  constexpr int64_t kNeverShared = 28 * kKilobyte;
  return kNeverShared + shared_bytes - blocks * (block_shared_bytes + kKilobyte);
}

}  // namespace shapejit::gpu
