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
  CUkernel kernel = nullptr;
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

}  // namespace

Function::Function(int device, const std::string& cubin, std::string_view compiler,
                   const char* entry, const LaunchShape& shape)
    : shape_(shape) {
  const SetupScope scope(device);
  try {
    const auto module = std::make_shared<Module>(device, cubin);
    SHAPEJIT_CU(cuLibraryGetKernel, &module->kernel, module->library, entry);
    // Loads it into this context now; the driver would otherwise do so during the first call.
    CUfunction loaded = nullptr;
    SHAPEJIT_CU(cuKernelGetFunction, &loaded, module->kernel);
    module_ = module;
  } catch (const DeviceError& failure) {
    blame_if_newer_than_driver(compiler, failure);
    throw;
  }
  SHAPEJIT_CU(cuKernelSetAttribute, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
              static_cast<int>(shape.shared_bytes), module_->kernel, devices()[device].handle);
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
  SHAPEJIT_CU(cuLaunchKernelEx, &config, reinterpret_cast<CUfunction>(module_->kernel), arguments,
              nullptr);

  if (!module_->captured.load(std::memory_order_relaxed) && is_capturing(stream) &&
      !ShortLivedGraphs::are_promised()) {
    module_->captured = true;
  }
}

}  // namespace shapejit::cuda
