#include "jit/nvrtc/function.hpp"

#include <atomic>
#include <sstream>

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
  /// A graph may replay the kernel after its last handle is gone, so it is never unloaded.
  mutable std::atomic<bool> captured = false;
};

namespace {

/// A driver runs most cubins of a later minor version, so this is asked only once one has failed.
void blame_if_newer_than_driver(std::string_view compiler, const Error& failure) {
  Version made_by;
  char dot = 0;
  std::string name;
  std::istringstream(std::string(compiler)) >> name >> made_by.first >> dot >> made_by.second;
  const std::optional<Version> runs = driver_version();
  if (!runs || made_by <= *runs) return;
  throw TargetUnavailable(
      "target", fmt::format("{0} is newer than the NVIDIA driver, which runs CUDA {1}.{2}; update "
                            "the driver, or set SHAPEJIT_NVRTC to NVRTC {1}.{2} or older ({3})",
                            compiler, runs->first, runs->second, failure.message()));
}

CUkernel loaded_kernel(const Module& module, const char* entry) {
  CUkernel kernel = nullptr;
  SHAPEJIT_CU(cuLibraryGetKernel, &kernel, module.library, entry);
  // Loads it into this context now; the driver would otherwise do so during the first call.
  CUfunction loaded = nullptr;
  SHAPEJIT_CU(cuKernelGetFunction, &loaded, kernel);
  return kernel;
}

}  // namespace

Function::Function(int device, const std::string& cubin, std::string_view compiler,
                   const char* entry, const LaunchShape& shape)
    : shape_(shape) {
  const SetupScope scope(device);
  try {
    module_ = std::make_shared<Module>(device, cubin);
    kernel_ = loaded_kernel(*module_, entry);
  } catch (const DeviceError& failure) {
    blame_if_newer_than_driver(compiler, failure);
    throw;
  }
  SHAPEJIT_CU(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              static_cast<int>(shape.shared_bytes), static_cast<CUkernel>(kernel_),
              devices()[device].handle);
}

Function Function::sibling(const char* entry, const LaunchShape& shape) const {
  const SetupScope scope(module_->device);
  Function other = *this;
  other.kernel_ = loaded_kernel(*module_, entry);
  other.shape_ = shape;
  return other;
}

void Function::launch(std::span<const Argument> arguments, void* stream) const {
  const ContextScope scope(module_->device);
  std::array<CUtensorMap, kMostArguments> descriptors;
  std::array<void*, kMostArguments> values{};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    const auto& [value, map] = arguments[i];
    values.at(i) = map != nullptr ? &descriptors[i] : const_cast<void*>(value);
    if (map != nullptr) map->encode(value, values[i]);
  }
  queue({static_cast<unsigned>(shape_.blocks), 1, 1}, {static_cast<unsigned>(shape_.threads), 1, 1},
        values.data(), stream);
}

void Function::launch(Extents grid, Extents block, void** arguments, void* stream) const {
  const ContextScope scope(module_->device);
  queue(grid, block, arguments, stream);
}

void Function::queue(Extents grid, Extents block, void** arguments, void* stream) const {
  check_stream(module_->device, stream);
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
  SHAPEJIT_CU(cuLaunchKernelEx, &config, static_cast<CUfunction>(kernel_), arguments, nullptr);

  if (!module_->captured.load(std::memory_order_relaxed) && is_capturing(stream) &&
      !ShortLivedGraphs::are_promised()) {
    module_->captured = true;
  }
}

}  // namespace shapejit::cuda
