#include "jit/nvrtc/function.hpp"

#include <atomic>

#include "jit/nvrtc/device.hpp"
#include "jit/nvrtc/driver.hpp"

namespace shapejit::cuda {

struct Module {
  Module(int on_device, const std::string& cubin) : device(on_device) {
    SHAPEJIT_CU(cuLibraryLoadData, &library, cubin.data(), nullptr, nullptr, 0, nullptr, nullptr,
                0);
  }
  ~Module() {
    if (!captured)
      release_quietly(device, [&](const Driver& api) { api.cuLibraryUnload(library); });
  }
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  int device;
  CUlibrary library = nullptr;
  CUkernel kernel = nullptr;
  /// A graph may replay the kernel after its last handle is gone, so it is never unloaded.
  mutable std::atomic<bool> captured = false;
};

Function::Function(int device, const std::string& cubin, const char* entry,
                   const LaunchShape& shape)
    : shape_(shape) {
  const SetupScope scope(device);
  const auto module = std::make_shared<Module>(device, cubin);
  SHAPEJIT_CU(cuLibraryGetKernel, &module->kernel, module->library, entry);
  SHAPEJIT_CU(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              static_cast<int>(shape.shared_bytes), module->kernel, devices()[device].handle);
  // Loads it into this context now; the driver would otherwise do so during the first call.
  CUfunction loaded = nullptr;
  SHAPEJIT_CU(cuKernelGetFunction, &loaded, module->kernel);
  module_ = module;
}

void Function::launch(void* first_parameter, std::array<const void*, 2> mapped,
                      void* stream) const {
  const ContextScope scope(module_->device);
  std::array<CUtensorMap, 2> descriptors{};
  for (std::size_t i = 0; i < mapped.size(); ++i) {
    if (const auto& map = shape_.maps[i]) map->encode(mapped[i], &descriptors[i]);
  }
  // The driver reads as many as the kernel has.
  std::array<void*, 3> arguments = {first_parameter, &descriptors.front(), &descriptors.back()};
  if (!shape_.given.empty()) arguments[1] = const_cast<std::int64_t*>(shape_.given.data());
  queue({static_cast<unsigned>(shape_.blocks), 1, 1}, {static_cast<unsigned>(shape_.threads), 1, 1},
        arguments.data(), stream);
}

void Function::launch(Extents grid, Extents block, void** arguments, void* stream) const {
  const ContextScope scope(module_->device);
  queue(grid, block, arguments, stream);
}

void Function::queue(Extents grid, Extents block, void** arguments, void* stream) const {
  CUlaunchAttribute early_start{};
  early_start.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  early_start.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config{.gridDimX = grid[0],
                              .gridDimY = grid[1],
                              .gridDimZ = grid[2],
                              .blockDimX = block[0],
                              .blockDimY = block[1],
                              .blockDimZ = block[2],
                              .sharedMemBytes = static_cast<unsigned>(shape_.shared_bytes),
                              .hStream = static_cast<CUstream>(stream),
                              .attrs = &early_start,
                              .numAttrs = shape_.starts_early ? 1U : 0U};
  SHAPEJIT_CU(cuLaunchKernelEx, &config, reinterpret_cast<CUfunction>(module_->kernel), arguments,
              nullptr);

  if (!module_->captured.load(std::memory_order_relaxed) && is_capturing(stream) &&
      !ShortLivedGraphs::are_promised()) {
    module_->captured = true;
  }
}

}  // namespace shapejit::cuda
