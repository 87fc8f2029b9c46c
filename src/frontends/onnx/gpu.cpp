#include "src/frontends/onnx/gpu.hpp"

#include "jit/nvrtc/device.hpp"
#include "jit/nvrtc/graph.hpp"

namespace shapejit::onnx {
namespace {

class Transfer : public OrtDataTransferImpl {
 public:
  explicit Transfer(const Gpus& gpus) : OrtDataTransferImpl{}, gpus_(gpus) {
    ort_version_supported = kApiVersion;
    Release = [](OrtDataTransferImpl* self) noexcept { delete static_cast<Transfer*>(self); };
    CanCopy = [](const OrtDataTransferImpl* self, const OrtMemoryDevice* from,
                 const OrtMemoryDevice* to) noexcept {
      const auto* own = static_cast<const Transfer*>(self);
      const auto* source = own->gpu_of(from);
      const auto* destination = own->gpu_of(to);
      return source == destination ? source != nullptr : is_host(source != nullptr ? to : from);
    };
    CopyTensors = [](OrtDataTransferImpl* self, const OrtValue** from, OrtValue** to,
                     OrtSyncStream** /*streams*/, std::size_t count) noexcept {
      return status_of([&] {
        for (std::size_t i = 0; i < count; ++i) static_cast<Transfer*>(self)->copy(from[i], to[i]);
      });
    };
  }

 private:
  static bool is_host(const OrtMemoryDevice* memory) {
    return Ort::GetEpApi().MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_CPU;
  }

  const Gpu* gpu_of(const OrtMemoryDevice* memory) const {
    const OrtEpApi& api = Ort::GetEpApi();
    const std::size_t index = api.MemoryDevice_GetDeviceId(memory);
    const bool is_ours = api.MemoryDevice_GetDeviceType(memory) == OrtMemoryInfoDeviceType_GPU &&
                         api.MemoryDevice_GetVendorId(memory) == kNvidia && index < gpus_.size();
    return is_ours ? gpus_[index].get() : nullptr;
  }

  void copy(const OrtValue* from, OrtValue* to) const {
    const Gpu* gpu = gpu_of(Ort::GetEpApi().Value_GetMemoryDevice(from));
    if (gpu == nullptr) gpu = gpu_of(Ort::GetEpApi().Value_GetMemoryDevice(to));
    const Ort::ConstValue source(from);
    gpu->copy(Ort::UnownedValue(to).GetTensorMutableRawData(), source.GetTensorRawData(),
              source.GetTensorSizeInBytes());
  }

  const Gpus& gpus_;
};

}  // namespace

Gpu::Gpu(int device)
    : OrtAllocator{},
      device_(device),
      // Python's OrtValue finds a GPU's allocator by this name.
      memory_info_("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, device,
                   OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator) {
  version = kApiVersion;
  Alloc = Reserve = [](OrtAllocator* self, std::size_t bytes) {
    return static_cast<Gpu*>(self)->allocate(bytes);
  };
  Free = [](OrtAllocator* self, void* address) { static_cast<Gpu*>(self)->release(address); };
  Info = [](const OrtAllocator* self) { return static_cast<const Gpu*>(self)->memory_info(); };
}

void* Gpu::stream() const {
  const std::scoped_lock lock(mutex_);
  if (!stream_) stream_ = cuda::make_stream(device_);
  return stream_.get();
}

void Gpu::wait() const {
  cuda::wait(device_, stream());
}

void Gpu::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes > 0) cuda::copy(device_, to, from, bytes, stream());
}

void* Gpu::allocate(std::size_t bytes) noexcept {
  try {
    auto memory =
        std::make_unique<cuda::BorrowedMemory>(device_, std::max<std::size_t>(bytes, 1), stream());
    void* const address = memory->data();
    const std::scoped_lock lock(mutex_);
    allocations_[address] = std::move(memory);
    return address;
  } catch (const std::exception&) {
    return nullptr;
  }
}

void Gpu::release(void* address) noexcept {
  const std::scoped_lock lock(mutex_);
  allocations_.erase(address);
}

Gpus all_gpus() {
  Gpus gpus;
  try {
    while (gpus.size() < cuda::devices().size())
      gpus.push_back(std::make_unique<Gpu>(static_cast<int>(gpus.size())));
  } catch (const Error&) {
    return {};
  }
  return gpus;
}

OrtDataTransferImpl* make_transfer(const Gpus& gpus) {
  return new Transfer(gpus);
}

}  // namespace shapejit::onnx
