// The library's two entry points. It offers one device for the CPU and one for each GPU, whose
// metadata has their `target`.
#include <algorithm>
#include <cstring>
#include <span>

#include "src/core/checks.hpp"
#include "src/frontends/onnx/provider.hpp"

namespace shapejit::onnx {
namespace {

class Factory : public OrtEpFactory {
 public:
  /// Before 1.24.4, ONNX Runtime gives the fused nodes of different subgraphs one name.
  explicit Factory(const char* its_version)
      : OrtEpFactory{}, takes_subgraphs_(strverscmp(its_version, "1.24.4") >= 0) {
    ort_version_supported = kApiVersion;
    GetName = [](const OrtEpFactory* /*self*/) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory* /*self*/) noexcept { return "shapejit"; };
    GetVendorId = [](const OrtEpFactory* /*self*/) noexcept { return std::uint32_t{0}; };
    GetVersion = [](const OrtEpFactory* self) noexcept {
      return static_cast<const Factory*>(self)->version_.c_str();
    };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* hardware,
                             std::size_t count, OrtEpDevice** devices, std::size_t most,
                             std::size_t* offered) noexcept {
      return status_of([&] {
        *offered = static_cast<Factory*>(self)->offer({hardware, count}, {devices, most});
      });
    };
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const* /*hardware*/,
                  const OrtKeyValuePairs* const* metadata, std::size_t count,
                  const OrtSessionOptions* options, const OrtLogger* logger,
                  OrtEp** made) noexcept {
      return status_of([&] {
        require<InvalidArgument>(count == 1, "",
                                 "a session takes one of shapejit's devices, not {}", count);
        const char* target = Ort::ConstKeyValuePairs(metadata[0]).GetValue("target");
        const auto* own = static_cast<Factory*>(self);
        *made = std::make_unique<Provider>(own->gpu_called(target), own->takes_subgraphs_,
                                           Ort::ConstSessionOptions(options), logger)
                    .release();
      });
    };
    ReleaseEp = [](OrtEpFactory* /*self*/, OrtEp* done) noexcept {
      delete static_cast<Provider*>(done);
    };
    CreateAllocator = [](OrtEpFactory* self, const OrtMemoryInfo* memory,
                         const OrtKeyValuePairs* /*options*/, OrtAllocator** made) noexcept {
      return status_of([&] {
        *made =
            static_cast<Factory*>(self)->gpus_.at(Ort::ConstMemoryInfo(memory).GetDeviceId()).get();
      });
    };
    ReleaseAllocator = [](OrtEpFactory* /*self*/, OrtAllocator* /*shared*/) noexcept {};
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** made) noexcept {
      const Gpus& gpus = static_cast<Factory*>(self)->gpus_;
      return status_of([&] { *made = gpus.empty() ? nullptr : make_transfer(gpus); });
    };
    IsStreamAware = [](const OrtEpFactory* /*self*/) noexcept { return false; };
  }

 private:
  const Gpu* gpu_called(std::string_view target) const {
    const auto found = std::ranges::find(gpus_, target, &Gpu::target);
    return found != gpus_.end() ? found->get() : nullptr;
  }

  std::size_t offer(std::span<const OrtHardwareDevice* const> hardware,
                    std::span<OrtEpDevice*> devices) {
    const OrtHardwareDevice* cpu = nullptr;
    const OrtHardwareDevice* nvidia = nullptr;
    for (const OrtHardwareDevice* pointer : hardware) {
      const Ort::ConstHardwareDevice one(pointer);
      if (one.Type() == OrtHardwareDeviceType_CPU) cpu = pointer;
      if (one.Type() == OrtHardwareDeviceType_GPU && one.VendorId() == kNvidia) nvidia = pointer;
    }
    std::size_t count = 0;
    const auto add = [&](const OrtHardwareDevice* on, const Gpu* gpu) {
      if (on == nullptr || count == devices.size()) return;
      Ort::KeyValuePairs metadata;
      metadata.Add("target", gpu != nullptr ? gpu->target().c_str() : "cpu");
      const OrtEpApi& api = Ort::GetEpApi();
      Ort::ThrowOnError(api.CreateEpDevice(this, on, metadata, nullptr, &devices[count]));
      if (gpu != nullptr)
        Ort::ThrowOnError(api.EpDevice_AddAllocatorInfo(devices[count], gpu->memory_info()));
      ++count;
    };
    add(cpu, nullptr);
    // In a container ONNX Runtime often finds no GPU, though the driver has one.
    for (const auto& gpu : gpus_) add(nvidia != nullptr ? nvidia : cpu, gpu.get());
    return count;
  }

  bool takes_subgraphs_;
  std::string version_{version()};
  Gpus gpus_ = all_gpus();
};

}  // namespace
}  // namespace shapejit::onnx

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" SHAPEJIT_API OrtStatus* CreateEpFactories(const char* /*registered_name*/,
                                                     const OrtApiBase* base,
                                                     const OrtLogger* /*logger*/,
                                                     OrtEpFactory** factories, std::size_t /*most*/,
                                                     std::size_t* count) {
  const OrtApi* api = base->GetApi(shapejit::onnx::kApiVersion);
  if (api == nullptr)
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "shapejit needs ONNX Runtime 1.23 or later");
  Ort::InitApi(api);
  return shapejit::onnx::status_of([&] {
    factories[0] = new shapejit::onnx::Factory(base->GetVersionString());
    *count = 1;
  });
}

extern "C" SHAPEJIT_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<shapejit::onnx::Factory*>(factory);
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
