#include "jit/nvrtc/driver.hpp"

#include <atomic>
#include <vector>

#include "jit/nvrtc/device.hpp"

namespace shapejit::cuda {
namespace {

const char* describe(const Driver& api, CUresult result) {
  const char* text = nullptr;
  return api.cuGetErrorString(result, &text) == CUDA_SUCCESS ? text : "unknown error";
}

/// Never released, like the CUDA runtime's own reference, and retained anew after a reset.
CUcontext primary_context(int device) {
  static auto* const contexts = new std::vector<std::atomic<CUcontext>>(devices().size());
  CUcontext context = (*contexts)[device].load();
  unsigned flags = 0;
  int active = 0;
  SHAPEJIT_CU(cuDevicePrimaryCtxGetState, devices()[device].handle, &flags, &active);
  if (context == nullptr || active == 0) {
    SHAPEJIT_CU(cuDevicePrimaryCtxRetain, &context, devices()[device].handle);
    (*contexts)[device].store(context);
  }
  return context;
}

}  // namespace

SharedLibrary open_driver() {
  return {{"libcuda.so.1"},
          "NVIDIA driver",
          "to compile without a GPU, name an architecture such as cuda:sm_90"};
}

std::optional<Version> driver_version() {
  try {
    int version = 0;
    open_driver().find<decltype(&cuDriverGetVersion)>("cuDriverGetVersion")(&version);
    return Version(version / 1000, version % 1000 / 10);
  } catch (const TargetUnavailable&) {
    return std::nullopt;
  }
}

const Driver& driver() {
  static const Driver api = [] {
    const Driver opened;
    if (const CUresult result = opened.cuInit(0); result != CUDA_SUCCESS) {
      throw TargetUnavailable("target", fmt::format("no usable GPU: {}", describe(opened, result)));
    }
    return opened;
  }();
  return api;
}

void check(CUresult result, const char* function) {
  if (result == CUDA_SUCCESS) return;
  throw DeviceError("", fmt::format("{} failed: {}", function, describe(driver(), result)));
}

bool is_capturing(void* stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  SHAPEJIT_CU(cuStreamIsCapturing, static_cast<CUstream>(stream), &status);
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void check_stream(int device, void* stream) {
  if (stream == nullptr) return;
  CUcontext current = nullptr;
  CUcontext streams = nullptr;
  SHAPEJIT_CU(cuCtxGetCurrent, &current);
  if (driver().cuStreamGetCtx(static_cast<CUstream>(stream), &streams) != CUDA_SUCCESS ||
      streams == current) {
    return;
  }
  SHAPEJIT_CU(cuCtxPushCurrent, streams);
  const int streams_device = current_device();
  SHAPEJIT_CU(cuCtxPopCurrent, &streams);
  if (streams_device == device) return;
  throw InvalidArgument("stream", fmt::format("belongs to cuda:{}, and the kernel is for cuda:{}",
                                              streams_device, device));
}

std::optional<CUdevice> context_device() {
  // Asking for the device alone would do, but compute-sanitizer reports each call that fails.
  CUcontext context = nullptr;
  SHAPEJIT_CU(cuCtxGetCurrent, &context);
  CUdevice device = 0;
  if (context == nullptr || driver().cuCtxGetDevice(&device) != CUDA_SUCCESS) return std::nullopt;
  return device;
}

ContextScope::ContextScope(int device) {
  if (context_device() == devices()[device].handle) return;
  SHAPEJIT_CU(cuCtxPushCurrent, primary_context(device));
  pushed_ = true;
}

ContextScope::~ContextScope() {
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

}  // namespace shapejit::cuda
