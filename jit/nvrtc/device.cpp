#include "jit/nvrtc/device.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "jit/nvrtc/driver.hpp"

namespace shapejit::cuda {
namespace {

Device query(int ordinal) {
  CUdevice handle = 0;
  SHAPEJIT_CU(cuDeviceGet, &handle, ordinal);
  const auto attribute = [&](CUdevice_attribute which) {
    int value = 0;
    SHAPEJIT_CU(cuDeviceGetAttribute, &value, which, handle);
    return value;
  };
  std::array<char, 256> name{};
  SHAPEJIT_CU(cuDeviceGetName, name.data(), name.size(), handle);
  return {handle,
          name.data(),
          10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
          static_cast<std::size_t>(attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)),
          attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
          attribute(CU_DEVICE_ATTRIBUTE_SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO)};
}

/// Never reused within a process; 0 for an address that is not allocated.
unsigned long long allocation_id(CUdeviceptr address) {
  unsigned long long id = 0;
  return driver().cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address) ==
                 CUDA_SUCCESS
             ? id
             : 0;
}

}  // namespace

const std::vector<Device>& devices() {
  // Never destroyed: kernels and buffers in static variables use it at exit.
  static const auto* const all = [] {
    int count = 0;
    SHAPEJIT_CU(cuDeviceGetCount, &count);
    if (count == 0) throw TargetUnavailable("target", "the NVIDIA driver sees no GPU");
    std::vector<Device> found(count);
    for (int ordinal = 0; ordinal < count; ++ordinal) found[ordinal] = query(ordinal);
    return new std::vector<Device>(std::move(found));
  }();
  return *all;
}

int current_device() {
  const auto& all = devices();
  const CUdevice handle = context_device().value_or(all.front().handle);
  return static_cast<int>(std::ranges::find(all, handle, &Device::handle) - all.begin());
}

std::shared_ptr<void> allocate(int device, std::size_t bytes) {
  const SetupScope scope(device);
  CUdeviceptr address = 0;
  SHAPEJIT_CU(cuMemAlloc, &address, bytes);
  // Destroying a context frees its memory, and the address may then belong to someone else.
  return {std::bit_cast<void*>(address), [device, address, id = allocation_id(address)](void*) {
            release_quietly(device, [&](const Driver& api) {
              if (allocation_id(address) == id) api.cuMemFree(address);
            });
          }};
}

std::shared_ptr<std::span<std::byte>> allocate_guarded(int device, std::size_t bytes) {
  const SetupScope scope(device);
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
  std::size_t page = 0;
  SHAPEJIT_CU(cuMemGetAllocationGranularity, &page, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  const std::size_t size = (bytes / page + 1) * page;

  CUdeviceptr reserved = 0;
  SHAPEJIT_CU(cuMemAddressReserve, &reserved, size + 2 * page, 0, 0, 0);
  const CUdeviceptr begin = reserved + page;
  std::shared_ptr<std::span<std::byte>> memory(
      new std::span(std::bit_cast<std::byte*>(begin), size), [=](std::span<std::byte>* span) {
        delete span;
        release_quietly(device, [&](const Driver& api) {
          api.cuMemUnmap(begin, size);
          api.cuMemAddressFree(reserved, size + 2 * page);
        });
      });

  CUmemGenericAllocationHandle backing = 0;
  SHAPEJIT_CU(cuMemCreate, &backing, size, &properties, 0);
  const CUresult mapped = driver().cuMemMap(begin, size, 0, backing, 0);
  SHAPEJIT_CU(cuMemRelease, backing);  // The mapping keeps it alive.
  check(mapped, "cuMemMap");
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  SHAPEJIT_CU(cuMemSetAccess, begin, size, &access, 1);
  return memory;
}

bool is_device_memory(int device, const void* address) {
  const ContextScope scope(device);
  // Unlike the call for one attribute, this one does not fail for host memory.
  std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  unsigned type = 0;
  int ordinal = -1;
  std::array<void*, 2> values = {&type, &ordinal};
  SHAPEJIT_CU(cuPointerGetAttributes, names.size(), names.data(), values.data(),
              std::bit_cast<CUdeviceptr>(address));
  return type == CU_MEMORYTYPE_DEVICE && ordinal == device;
}

void check_not_capturing(int device, void* stream) {
  const ContextScope scope(device);
  if (is_capturing(stream)) {
    throw InvalidArgument("stream", "is being captured; pack and copy before the capture begins");
  }
}

void wait(int device, void* stream) {
  const SetupScope scope(device);
  SHAPEJIT_CU(cuStreamSynchronize, static_cast<CUstream>(stream));
}

void copy(int device, void* to, const void* from, std::size_t bytes, void* stream) {
  const SetupScope scope(device);
  check_not_capturing(device, stream);
  SHAPEJIT_CU(cuMemcpyAsync, std::bit_cast<CUdeviceptr>(to), std::bit_cast<CUdeviceptr>(from),
              bytes, static_cast<CUstream>(stream));
  wait(device, stream);
}

}  // namespace shapejit::cuda
