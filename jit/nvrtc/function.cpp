#include "jit/nvrtc/function.hpp"

#include "jit/nvrtc/device.hpp"
#include "jit/nvrtc/driver.hpp"

namespace shapejit::cuda {

Function::Function(int device, const std::string& cubin, const char* entry,
                   const LaunchShape& shape)
    : device_(device), shape_(shape) {
  const SetupScope scope(device);
  SHAPEJIT_CU(cuLibraryLoadData, &library_, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  try {
    SHAPEJIT_CU(cuLibraryGetKernel, &kernel_, library_, entry);
    SHAPEJIT_CU(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                static_cast<int>(shape.shared_bytes), kernel_, devices()[device].handle);
    // Loads it into this context now; the driver would otherwise do so during the first call.
    CUfunction loaded = nullptr;
    SHAPEJIT_CU(cuKernelGetFunction, &loaded, kernel_);
  } catch (const Error&) {
    driver().cuLibraryUnload(library_);
    throw;
  }
}

Function::~Function() {
  if (captured_) return;
  release_quietly(device_, [&](const Driver& api) { api.cuLibraryUnload(library_); });
}

void Function::launch(void* first_parameter, std::array<const void*, 2> mapped,
                      void* stream) const {
  const ContextScope scope(device_);
  std::array<CUtensorMap, 2> descriptors{};
  for (std::size_t i = 0; i < mapped.size(); ++i) {
    if (const auto& map = shape_.maps[i]) map->encode(mapped[i], &descriptors[i]);
  }
  // The driver reads as many as the kernel has.
  std::array<void*, 3> arguments = {first_parameter, &descriptors.front(), &descriptors.back()};
  CUlaunchAttribute early_start{};
  early_start.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early_start.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = static_cast<unsigned>(shape_.blocks),
                              .gridDimY = 1,
                              .gridDimZ = 1,
                              .blockDimX = static_cast<unsigned>(shape_.threads),
                              .blockDimY = 1,
                              .blockDimZ = 1,
                              .sharedMemBytes = static_cast<unsigned>(shape_.shared_bytes),
                              .hStream = static_cast<CUstream>(stream),
                              .attrs = &early_start,
                              .numAttrs = shape_.starts_early ? 1U : 0U};
  SHAPEJIT_CU(cuLaunchKernelEx, &config, reinterpret_cast<CUfunction>(kernel_), arguments.data(),
              nullptr);

  if (!captured_.load(std::memory_order_relaxed) && is_capturing(stream) &&
      !ShortLivedGraphs::are_promised()) {
    captured_ = true;
  }
}

}  // namespace shapejit::cuda
