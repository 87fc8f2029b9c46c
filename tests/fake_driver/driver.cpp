// Stands in for the NVIDIA driver of CUDA 12.0 on a machine with two GPUs. It has that version's
// symbols only, and runs nothing. A context and a stream are their GPU's number, plus one.
#include <cstdint>
#include <cstdlib>
#include <vector>

namespace {

using Handle = std::intptr_t;
constexpr int kSuccess = 0;
constexpr int kInvalidImage = 200;

thread_local std::vector<Handle> contexts;

template <class Value>
int give(Value* to, Value value) {
  *to = value;
  return kSuccess;
}

}  // namespace

#define SUCCEEDS(function) \
  int function() {         \
    return kSuccess;       \
  }

// NOLINTBEGIN(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
// clang-format off
#pragma GCC visibility push(default)
extern "C" {
int cuDriverGetVersion(int* version) { return give(version, 12000); }
int cuGetErrorString(int, const char** text) { return give(text, "device kernel image is invalid"); }
int cuDeviceGetCount(int* count) { return give(count, 2); }
int cuDeviceGet(int* device, int ordinal) { return give(device, ordinal); }
int cuDeviceGetAttribute(int* value, int which) { return give(value, which == 76 ? 0 : 8); }  // sm_80
int cuDevicePrimaryCtxRetain(Handle* context, int device) { return give(context, Handle{device} + 1); }
int cuCtxGetCurrent(Handle* context) { return give(context, contexts.empty() ? 0 : contexts.back()); }
int cuCtxGetDevice(int* device) { return give(device, static_cast<int>(contexts.back()) - 1); }
int cuCtxPushCurrent_v2(Handle context) { contexts.push_back(context); return kSuccess; }
int cuCtxPopCurrent_v2() { contexts.pop_back(); return kSuccess; }
int cuStreamGetCtx(Handle stream, Handle* context) { return give(context, stream); }
int cuLibraryLoadData() { return std::getenv("REFUSE_CUBINS") != nullptr ? kInvalidImage : kSuccess; }

SUCCEEDS(cuInit) SUCCEEDS(cuDeviceGetName) SUCCEEDS(cuDevicePrimaryCtxGetState)
SUCCEEDS(cuMemAlloc_v2) SUCCEEDS(cuMemFree_v2) SUCCEEDS(cuMemcpyAsync) SUCCEEDS(cuPointerGetAttribute)
SUCCEEDS(cuMemAddressReserve) SUCCEEDS(cuMemAddressFree) SUCCEEDS(cuMemGetAllocationGranularity)
SUCCEEDS(cuMemCreate) SUCCEEDS(cuMemRelease) SUCCEEDS(cuMemMap) SUCCEEDS(cuMemUnmap) SUCCEEDS(cuMemSetAccess)
SUCCEEDS(cuMemPoolCreate) SUCCEEDS(cuMemPoolDestroy) SUCCEEDS(cuMemPoolSetAttribute)
SUCCEEDS(cuMemAllocFromPoolAsync) SUCCEEDS(cuMemFreeAsync)
SUCCEEDS(cuLibraryUnload) SUCCEEDS(cuLibraryGetKernel) SUCCEEDS(cuKernelGetFunction)
SUCCEEDS(cuKernelSetAttribute) SUCCEEDS(cuLaunchKernelEx) SUCCEEDS(cuPointerGetAttributes)
SUCCEEDS(cuTensorMapEncodeTiled) SUCCEEDS(cuTensorMapEncodeIm2col)
SUCCEEDS(cuStreamCreate) SUCCEEDS(cuStreamDestroy_v2) SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamIsCapturing) SUCCEEDS(cuThreadExchangeStreamCaptureMode)
SUCCEEDS(cuStreamBeginCapture_v2) SUCCEEDS(cuStreamEndCapture)
SUCCEEDS(cuGraphInstantiateWithFlags) SUCCEEDS(cuGraphLaunch) SUCCEEDS(cuGraphDestroy) SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuEventCreate) SUCCEEDS(cuEventDestroy_v2) SUCCEEDS(cuEventRecord) SUCCEEDS(cuEventElapsedTime)
}
#pragma GCC visibility pop
// clang-format on
// NOLINTEND(readability-identifier-naming,readability-named-parameter,misc-use-internal-linkage)
