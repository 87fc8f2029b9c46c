// Kernels among a caller's own contexts, streams and processes, which takes the driver's header.
#include <bit>
#include <chrono>
#include <thread>

#include "jit/nvrtc/driver.hpp"
#include "src/checking/verify/trial.hpp"
#include "tests/support.hpp"

namespace shapejit::test {
namespace {

/// Large enough for TMA and for more than the default limit of shared memory.
constexpr const char* kProduct = "gemm m=512 n=768 k=768 tb=1 prepack=b dtype=f16 bias=1";

class CallersCuda : public testing::Test {
 protected:
  void SetUp() override { SKIP_IF_ABSENT(absence_of("cuda")); }

  template <class Function>
  static Function* import(const char* name) {
    return cuda::driver().library.find<Function*>(name);
  }

  /// Current from now on, until it is destroyed or another is made.
  static std::shared_ptr<CUctx_st> make_context() {
    CUcontext context = nullptr;
    cuda::check(import <CUresult(CUcontext*, unsigned, CUdevice)>("cuCtxCreate_v2")(&context, 0, 0),
                "cuCtxCreate");
    return {context, import <CUresult(CUcontext)>("cuCtxDestroy_v2")};
  }

  static CUcontext current_context() {
    CUcontext context = nullptr;
    SHAPEJIT_CU(cuCtxGetCurrent, &context);
    return context;
  }
};

TEST_F(CallersCuda, OneHandleServesEachContextAndOutlivesIt) {
  const auto first = make_context();
  const Kernel kernel = [] {
    const auto gone = make_context();
    return diskless_runtime().compile(kProduct, "cuda");
  }();
  for (int round = 0; round < 2; ++round) {
    const auto second = make_context();
    EXPECT_EQ(verify::Trial(kProduct, "cuda").check(kernel).failure, "");
    EXPECT_EQ(current_context(), second.get());
  }
  EXPECT_EQ(verify::Trial(kProduct, "cuda").check(kernel).failure, "");
  EXPECT_EQ(current_context(), first.get());
}

TEST_F(CallersCuda, AKernelWaitsForASlowProducerOnItsStream) {
  verify::Trial trial(kProduct, "cuda");
  const verify::Trial::Placed& placed = trial.sets().front();
  const verify::Launch launch = trial.bind(diskless_runtime().compile(kProduct, "cuda"));
  std::vector<std::byte> a(std::size_t{512} * 768 * 2);
  placed.x().read(a);
  const Buffer saved = uploaded("cuda", a);
  placed.x().write(std::vector(a.size(), verify::Tensor::kPoison));

  const auto produce_then_launch = [&](void* /*default_stream*/) {
    const cuda::ContextScope scope(0);
    CUstream stream = nullptr;
    SHAPEJIT_CU(cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
    const CUhostFn dawdle = [](void*) {
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    };
    cuda::check(import <decltype(cuLaunchHostFunc)>("cuLaunchHostFunc")(stream, dawdle, nullptr),
                "cuLaunchHostFunc");
    SHAPEJIT_CU(cuMemcpyAsync, std::bit_cast<CUdeviceptr>(placed.x().pointer()),
                std::bit_cast<CUdeviceptr>(saved.data()), a.size(), stream);
    launch(stream);
    SHAPEJIT_CU(cuStreamSynchronize, stream);
    SHAPEJIT_CU(cuStreamDestroy, stream);
  };
  EXPECT_EQ(trial.check(produce_then_launch, verify::Tolerance::of(DType::f16, "")).failure, "");
}

TEST_F(CallersCuda, AForkedChildGetsAnError) {
  const verify::Trial trial(kProduct, "cuda");
  const verify::Launch launch = trial.bind(diskless_runtime().compile(kProduct, "cuda"));
  const std::function<void()> uses[] = {[&] { launch(nullptr); },
                                        [] { diskless_runtime().compile(kProduct, "cuda"); },
                                        [] { const Buffer buffer("cuda", 16); }};
  for (const auto& use : uses) {
    EXPECT_TRUE(passes_in_child([&] {
      try {
        use();
      } catch (const DeviceError&) {
        return true;
      }
      return false;
    }));
  }
}

}  // namespace
}  // namespace shapejit::test
