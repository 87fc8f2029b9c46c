// The CUDA driver API. Only this folder's sources include it, and with it cuda.h.
#pragma once

#include <cuda.h>

#include <optional>
#include <utility>

#include "jit/nvrtc/shared_library.hpp"

/// Calls a driver function, and throws DeviceError naming it if it fails.
#define SHAPEJIT_CU(function, ...) \
  ::shapejit::cuda::check(::shapejit::cuda::driver().function(__VA_ARGS__), #function)

namespace shapejit::cuda {

SharedLibrary open_driver();

struct Driver {
  SharedLibrary library = open_driver();
  SHAPEJIT_IMPORT(cuInit);
  SHAPEJIT_IMPORT(cuGetErrorString);
  SHAPEJIT_IMPORT(cuDeviceGet);
  SHAPEJIT_IMPORT(cuDeviceGetCount);
  SHAPEJIT_IMPORT(cuDeviceGetName);
  SHAPEJIT_IMPORT(cuDeviceGetAttribute);
  SHAPEJIT_IMPORT(cuDevicePrimaryCtxRetain);
  SHAPEJIT_IMPORT(cuDevicePrimaryCtxGetState);
  SHAPEJIT_IMPORT(cuCtxGetCurrent);
  SHAPEJIT_IMPORT(cuCtxGetDevice);
  SHAPEJIT_IMPORT(cuCtxPushCurrent);
  SHAPEJIT_IMPORT(cuCtxPopCurrent);
  SHAPEJIT_IMPORT(cuMemAlloc);
  SHAPEJIT_IMPORT(cuMemFree);
  SHAPEJIT_IMPORT(cuMemPoolCreate);
  SHAPEJIT_IMPORT(cuMemPoolDestroy);
  SHAPEJIT_IMPORT(cuMemPoolSetAttribute);
  SHAPEJIT_IMPORT(cuMemAllocFromPoolAsync);
  SHAPEJIT_IMPORT(cuMemFreeAsync);
  SHAPEJIT_IMPORT(cuMemcpyAsync);
  SHAPEJIT_IMPORT(cuPointerGetAttribute);
  SHAPEJIT_IMPORT(cuPointerGetAttributes);
  SHAPEJIT_IMPORT(cuMemAddressReserve);
  SHAPEJIT_IMPORT(cuMemAddressFree);
  SHAPEJIT_IMPORT(cuMemGetAllocationGranularity);
  SHAPEJIT_IMPORT(cuMemCreate);
  SHAPEJIT_IMPORT(cuMemRelease);
  SHAPEJIT_IMPORT(cuMemMap);
  SHAPEJIT_IMPORT(cuMemUnmap);
  SHAPEJIT_IMPORT(cuMemSetAccess);
  SHAPEJIT_IMPORT(cuLibraryLoadData);
  SHAPEJIT_IMPORT(cuLibraryUnload);
  SHAPEJIT_IMPORT(cuLibraryGetKernel);
  SHAPEJIT_IMPORT(cuKernelGetFunction);
  SHAPEJIT_IMPORT(cuKernelSetAttribute);
  SHAPEJIT_IMPORT(cuLaunchKernelEx);
  SHAPEJIT_IMPORT(cuTensorMapEncodeTiled);
  SHAPEJIT_IMPORT(cuTensorMapEncodeIm2col);
  SHAPEJIT_IMPORT(cuStreamCreate);
  SHAPEJIT_IMPORT(cuStreamDestroy);
  SHAPEJIT_IMPORT(cuStreamSynchronize);
  SHAPEJIT_IMPORT(cuStreamIsCapturing);
  SHAPEJIT_IMPORT(cuStreamGetCtx);
  SHAPEJIT_IMPORT(cuThreadExchangeStreamCaptureMode);
  SHAPEJIT_IMPORT(cuStreamBeginCapture);
  SHAPEJIT_IMPORT(cuStreamEndCapture);
  SHAPEJIT_IMPORT(cuGraphInstantiateWithFlags);
  SHAPEJIT_IMPORT(cuGraphLaunch);
  SHAPEJIT_IMPORT(cuGraphDestroy);
  SHAPEJIT_IMPORT(cuGraphExecDestroy);
  SHAPEJIT_IMPORT(cuEventCreate);
  SHAPEJIT_IMPORT(cuEventDestroy);
  SHAPEJIT_IMPORT(cuEventRecord);
  // By its first name: cuda.h asks for a second version, which drivers before 12.8 lack.
  decltype(&::cuEventElapsedTime) cuEventElapsedTime =
      library.find<decltype(cuEventElapsedTime)>("cuEventElapsedTime");
};

/// Opens and starts the driver on first use. Throws TargetUnavailable.
const Driver& driver();

/// Major and minor.
using Version = std::pair<int, int>;

/// The newest CUDA that the driver runs, if there is a driver. Does not start it.
std::optional<Version> driver_version();

void check(CUresult result, const char* function);

/// Keeps the caller's context if it is on `device`; otherwise makes the device's primary context,
/// the one that the CUDA runtime uses, current for the scope.
class ContextScope {
 public:
  explicit ContextScope(int device);
  ~ContextScope();
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  bool pushed_ = false;
};

/// A ContextScope in which loading, allocating, freeing and waiting leave a graph capture on
/// another stream valid.
class SetupScope : ContextScope {
 public:
  explicit SetupScope(int device) : ContextScope(device) {
    SHAPEJIT_CU(cuThreadExchangeStreamCaptureMode, &mode_);
  }
  ~SetupScope() { driver().cuThreadExchangeStreamCaptureMode(&mode_); }

 private:
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

bool is_capturing(void* stream);

/// Throws InvalidArgument if the driver can tell that the stream is another GPU's. The current
/// context must be on `device`.
void check_stream(int device, void* stream);

/// The device of the thread's context, if it has one.
std::optional<CUdevice> context_device();

/// For deleters, which cannot report: at exit the driver may have shut down already.
template <class Release>
void release_quietly(int device, const Release& release) noexcept {
  try {
    const SetupScope scope(device);
    release(driver());
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace shapejit::cuda
