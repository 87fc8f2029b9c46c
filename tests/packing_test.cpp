// The ways to pack weights, besides Kernel::pack from the target's memory, which every sweep uses.
#include <sys/resource.h>

#include "jit/nvrtc/graph.hpp"
#include "tests/sweep.hpp"

namespace shapejit::test {
namespace {

using verify::Trial;

/// Of a convolution whose weights are packed by `pack`, as a part of each launch.
verify::Launch with_weights(const Trial& trial, const Kernel& kernel,
                            const std::function<Packed(void* stream)>& pack) {
  return [&trial, kernel, pack, workspace = kernel.make_workspace()](void* stream) {
    const Trial::Placed& placed = trial.sets().front();
    const Packed packed = pack(stream);
    Operands operands{.x = placed.x().pointer(),
                      .w = packed,
                      .y = placed.y().pointer(),
                      .quantization = trial.quantization()};
    operands.quantization.w_scale = static_cast<const float*>(placed.w_scale().pointer());
    kernel(operands, {workspace, stream});
  };
}

std::string failure_of(Trial& trial, const Kernel& kernel, const verify::Launch& launch) {
  return trial.check(launch, verify::Tolerance::of(trial.reference().dtype, kernel.algorithm()))
      .failure;
}

class Packing : public Sweep {};
RUN_ON_ALL_TARGETS(Packing);

TEST_P(Packing, IntoTheCallersMemoryWhateverItHeld) {
  for (const char* line : {"conv2d x=1x21x9x9 k=37 kernel=3 layout=nhwc",
                           "conv2d x=1x21x9x9 k=37 kernel=3 layout=nhwc dtype=u8",
                           "conv2d x=1x21x9x9 k=21 kernel=3 groups=21 layout=nhwc"}) {
    Trial trial(line, target());
    const Kernel kernel = diskless_runtime().compile(line, target());
    const verify::Memory memory(target(), kernel.packed_size(), verify::Guard::after, 0, 64);
    const void* const on_target = trial.sets().front().w().pointer();
    std::vector<std::byte> shifted = trial.inputs().w().bytes;
    shifted.insert(shifted.begin(), std::byte());
    const Buffer blob = uploaded(target(), shifted);
    const void* const misaligned =
        target().is_cuda() ? static_cast<char*>(blob.data()) + 1 : on_target;
    for (const void* weights :
         {on_target, misaligned, static_cast<const void*>(trial.inputs().w().element(0))}) {
      memory.write(std::vector(kernel.packed_size(), verify::Tensor::kPoison));
      const auto pack = [&](void* stream) {
        return kernel.pack_into(memory.pointer(), weights, stream);
      };
      EXPECT_EQ(failure_of(trial, kernel, with_weights(trial, kernel, pack)), "");
    }
    expect_error<InvalidArgument>("memory", "aligned to 64", [&] {
      kernel.pack_into(static_cast<char*>(memory.pointer()) + 16, on_target);
    });
  }
}

TEST_P(Packing, WeightsPackedForAnotherLayoutAreRightOrRefused) {
  int accepted = 0;
  // With 126 filters, the zeros of nchw4's last block take a GPU's kernel one more tile of them.
  for (const int filters : {126, 128}) {
    const auto layer = [&](const char* image, const char* layout) {
      return fmt::format("conv2d x={} k={} groups=2 kernel=3x3 pad=1 dtype=s8 layout={}", image,
                         filters, layout);
    };
    const Kernel packer = diskless_runtime().compile(layer("8x8x56x56", "nhwc"), target());
    for (const std::string& line : {layer("8x8x56x56", "nchw4"), layer("7x8x56x56", "nhwc")}) {
      Trial trial(line, target(), {.most_terms = 1 << 22});
      const Kernel other = diskless_runtime().compile(line, target());
      Packed packed = packer.pack(trial.sets().front().w().pointer());
      const verify::Launch launch = with_weights(trial, other, [&](void*) { return packed; });
      if (other.accepts(packed)) {
        ++accepted;
        EXPECT_EQ(failure_of(trial, other, launch), "");
      } else {
        expect_error<InvalidArgument>("w", "another kernel", [&] { launch(nullptr); });
      }
    }
  }
  EXPECT_GT(accepted, 0);
}

// A kernel fetches its packed weights before the previous kernel has ended.
TEST(PackingOnGpu, ACapturedRepackIsCompleteBeforeTheNextKernelReadsIt) {
  SKIP_IF_ABSENT(absence_of("cuda"));
  Trial trial("conv2d x=1x1024x3x3 k=1024 kernel=3 pad=1 layout=nhwc dtype=f16", "cuda");
  const Kernel kernel = diskless_runtime().compile(trial.problem(), "cuda");
  const Buffer zeros = uploaded("cuda", std::vector<std::byte>(trial.inputs().w().bytes.size()));
  Packed packed = kernel.pack(zeros.data());
  const verify::Launch launch = with_weights(trial, kernel, [&](void* stream) {
    kernel.repack(packed, zeros.data(), stream);
    kernel.repack(packed, trial.sets().front().w().pointer(), stream);
    return packed;
  });
  const auto replay = cuda::capture_timed_graph(verify::device_of("cuda"), launch);
  for (int i = 0; i < 10; ++i) ASSERT_EQ(failure_of(trial, kernel, [&](void*) { replay(); }), "");
}

TEST(PackingOnCpu, TakesLittleMemoryBesidesItsResult) {
  for (const char* algo : {"direct", "winograd2", "winograd6"}) {
    EXPECT_TRUE(passes_in_child([&] {
      const auto peak_bytes = [] {
        rusage usage{};
        getrusage(RUSAGE_SELF, &usage);
        return usage.ru_maxrss * 1024;
      };
      const Kernel kernel = diskless_runtime(1).compile(
          fmt::format("conv2d x=1x1024x14x14 k=1024 kernel=3 algo={}", algo));
      const std::vector<float> weights(std::size_t{1024} * 1024 * 9, 1);
      const int64_t before = peak_bytes();
      const Packed packed = kernel.pack(weights.data());
      // A sanitizer's shadow is an eighth of what it watches.
      return peak_bytes() - before < static_cast<int64_t>(packed.size() / 8 * 9) + (8 << 20);
    })) << algo;
  }
}

}  // namespace
}  // namespace shapejit::test
