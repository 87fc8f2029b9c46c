#include "jit/nvrtc/borrowed_memory.hpp"

#include <atomic>
#include <bit>
#include <cstdint>

#include "jit/nvrtc/device.hpp"
#include "jit/nvrtc/driver.hpp"

namespace shapejit::cuda {
namespace {

/// The device's own pool gives its memory back at each synchronization, and getting it again takes
/// far longer than a kernel.
CUmemoryPool pool_of(int device) {
  static auto* const pools = new std::atomic<CUmemoryPool>[devices().size()]();
  CUmemoryPool known = pools[device].load();
  if (known != nullptr) return known;
  CUmemPoolProps properties{};
  properties.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  CUmemoryPool pool = nullptr;
  SHAPEJIT_CU(cuMemPoolCreate, &pool, &properties);
  std::uint64_t kept_bytes = std::uint64_t{512} << 20;
  SHAPEJIT_CU(cuMemPoolSetAttribute, pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept_bytes);
  if (pools[device].compare_exchange_strong(known, pool)) return pool;
  SHAPEJIT_CU(cuMemPoolDestroy, pool);
  return known;
}

}  // namespace

BorrowedMemory::BorrowedMemory(int device, std::size_t bytes, void* stream)
    : device_(device), stream_(stream) {
  const SetupScope scope(device);
  check_stream(device, stream);
  CUdeviceptr address = 0;
  SHAPEJIT_CU(cuMemAllocFromPoolAsync, &address, bytes, pool_of(device),
              static_cast<CUstream>(stream));
  data_ = std::bit_cast<std::byte*>(address);
}

BorrowedMemory::~BorrowedMemory() {
  release_quietly(device_, [&](const Driver& api) {
    api.cuMemFreeAsync(std::bit_cast<CUdeviceptr>(data_), static_cast<CUstream>(stream_));
  });
}

}  // namespace shapejit::cuda
