#include "bench/roofline.hpp"

#include <fmt/core.h>
#include <immintrin.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "jit/arithmetic.hpp"
#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"
#include "jit/nvrtc/function.hpp"
#include "jit/x86/assembler.hpp"

namespace shapejit::bench {
namespace {

using verify::Launch;
using verify::Timer;
using verify::Trial;

Timer fma_timer(const Trial& trial) {
  constexpr int kChains = 12;
  constexpr int kTurns = 100'000;
  x86::Assembler a(trial.target().architecture().name() == "cpu:avx512" ? x86::Isa::avx512
                                                                        : x86::Isa::avx2);
  a.function([&] {
    const x86::Vector factor = a.vector();
    a.vmovups(factor, a.constant(0.37));
    std::vector<x86::Vector> sums;
    for (int i = 0; i < kChains; ++i) sums.push_back(a.zeros());
    a.repeat(kTurns, {}, [&] {
      for (const x86::Vector& sum : sums) a.vfmadd231(sum, factor, factor);
    });
  });
  const auto code = std::make_shared<x86::CodeBlock>(a.finish(nullptr));
  const verify::Reference& shapes = trial.reference();
  const double loops = real(shapes.y.count() * shapes.terms_per_output * size_of(shapes.dtype)) /
                       sizeof(float) / kChains / kTurns / a.lanes();
  return [loops, timer = verify::make_timer(trial.target(), {[code](void*) {
                                              code->function_at<void()>(0)();
                                            }})] { return loops * timer(); };
}

/// Goes through the 64-byte lines of several stretches at once, which draws more from one core's
/// prefetchers than one stretch does.
template <class Visit>
[[gnu::always_inline]] inline void for_each_line(int64_t bytes, int64_t streams,
                                                 const Visit& visit) {
  const int64_t stretch = bytes / 64 / streams * 64;
  for (int64_t at = 0; at < stretch; at += 64) {
    for (int64_t stream = 0; stream < streams; ++stream) visit(stream * stretch + at);
  }
}

void stream_copy(const std::byte* from, std::byte* to, int64_t bytes, int64_t streams) {
  const int64_t head = std::min<int64_t>(-reinterpret_cast<std::intptr_t>(to) & 63, bytes);
  for_each_line(bytes - head, streams, [&](int64_t at) {
    for (int64_t byte = head + at; byte < head + at + 64; byte += 16) {
      _mm_stream_si128(reinterpret_cast<__m128i*>(to + byte),
                       _mm_loadu_si128(reinterpret_cast<const __m128i*>(from + byte)));
    }
  });
  _mm_sfence();
}

void touch_lines(const std::byte* from, int64_t bytes, int64_t streams) {
  for_each_line(bytes, streams, [&](int64_t at) {
    [[maybe_unused]] const std::byte seen = *static_cast<const volatile std::byte*>(from + at);
  });
}

/// It starts as early as our kernels do.
constexpr const char* kCopyKernel = R"(
struct Operands { const uint4* from; uint4* to; };
extern "C" __global__ void copy(Operands op) {
  const long long first = 256LL * kEach * blockIdx.x + threadIdx.x;
  uint4 held[kEach];
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
  for (int i = 0; i < kEach; ++i) if (first + 256 * i < kVectors) held[i] = op.from[first + 256 * i];
  for (int i = 0; i < kEach; ++i) if (first + 256 * i < kVectors) op.to[first + 256 * i] = held[i];
})";

/// From and to, for each set.
using Copies = std::vector<std::array<verify::Memory, 2>>;

Timer gpu_copy_timer(const Trial& trial, const Copies& copies, int64_t bytes, int64_t each) {
  const int device = verify::device_of(trial.target());
  const int sm = cuda::devices()[device].sm;
  const std::string source = fmt::format("constexpr long long kVectors = {}, kEach = {};{}",
                                         bytes / 16, each, kCopyKernel);
  const auto copy = std::make_shared<cuda::Function>(
      device, cuda::compile(source, {}, sm, nullptr), cuda::compiler_version(), "copy",
      cuda::LaunchShape{ceil_div(bytes, 4096 * each), 256, 0, sm >= 90});
  std::vector<Launch> launches;
  for (const auto& pair : copies) {
    launches.emplace_back(
        [copy, pair, operands = std::array{pair[0].pointer(), pair[1].pointer()}](void* stream) {
          copy->launch(std::array{cuda::Function::Argument{&operands}}, stream);
        });
  }
  return verify::make_timer(trial.target(), launches);
}

Timer fastest_of(const std::vector<Timer>& timers) {
  const std::vector<double> seconds = verify::median_seconds(timers, 3);
  return timers[std::ranges::min_element(seconds) - seconds.begin()];
}

Timer copy_timer(const Trial& trial, const Copies& copies, int64_t bytes) {
  if (trial.target().is_cuda())
    return fastest_of({gpu_copy_timer(trial, copies, bytes, 1),
                       gpu_copy_timer(trial, copies, bytes, 2),
                       gpu_copy_timer(trial, copies, bytes, 4)});
  const auto* from = static_cast<const std::byte*>(copies.front()[0].pointer());
  auto* to = static_cast<std::byte*>(copies.front()[1].pointer());
  std::vector timers = {
      verify::make_timer(trial.target(), {[=](void*) { std::memcpy(to, from, bytes); }})};
  for (const int64_t streams : {1, 4})
    timers.push_back(verify::make_timer(trial.target(),
                                        {[=](void*) { stream_copy(from, to, bytes, streams); }}));
  return [copies, timer = fastest_of(timers)] { return timer(); };
}

/// A copy that reads and writes as many bytes in all as the problem must.
Timer equal_copy_timer(const Trial& trial) {
  int64_t bytes = 0;
  for (const OperandInfo& operand : trial.problem().operands()) {
    int64_t elements = 1;
    for (std::size_t i = 0; i < operand.shape.size(); ++i)
      elements *= operand.strides[i] != 0 ? operand.shape[i] : 1;
    const bool is_table = trial.problem().as<Gather>() != nullptr && operand.name == "x";
    bytes += (is_table ? trial.reference().y.count() : elements) * size_of(operand.dtype);
  }
  bytes = round_up(bytes / 2, 64);
  Copies copies;
  while (copies.size() < trial.sets().size()) {
    const auto memory = [&] { return verify::Memory(trial.target(), bytes, verify::Guard::none); };
    copies.push_back({memory(), memory()});
    // Untouched pages would all be one page of zeros.
    if (!trial.target().is_cuda()) copies.back()[0].write(std::vector(bytes, std::byte{1}));
  }
  return copy_timer(trial, copies, bytes);
}

/// A locally connected layer reads each of its weights, or writes each of their gradients, once.
Timer weights_timer(const Trial& trial) {
  const bool is_output = trial.problem().as<Local2dBackwardWeights>() != nullptr;
  const verify::Reference& shapes = trial.reference();
  const Trial::Placed& set = trial.sets().front();
  const auto* weights = static_cast<const std::byte*>((is_output ? set.y() : set.w()).pointer());
  const int64_t bytes = (is_output ? shapes.y : shapes.w()).count() * size_of(shapes.dtype);
  std::vector<Timer> timers;
  for (const int64_t streams : {1, 4})
    timers.push_back(
        verify::make_timer(trial.target(), {[=](void*) { touch_lines(weights, bytes, streams); }}));
  return fastest_of(timers);
}

}  // namespace

Timer make_roofline(const Trial& trial) {
  if (const auto* op = trial.problem().as<Transpose>()) {
    const bool is_dense = op->x_strides.empty() && op->y_strides.empty() && !op->from && !op->align;
    Copies copies;
    for (const Trial::Placed& set : trial.sets()) copies.push_back({set.x(), set.y()});
    return is_dense ? copy_timer(trial, copies, trial.reference().y.count() * size_of(op->dtype))
                    : nullptr;
  }
  if (trial.problem().as<Attention>() != nullptr)
    return trial.target().is_cuda() ? nullptr : fma_timer(trial);
  if (!trial.reference().is_product) return equal_copy_timer(trial);
  if (trial.target().is_cuda() || trial.reference().is_quantized()) return nullptr;
  if (trial.problem().as<Conv>() != nullptr) return nullptr;
  if (trial.problem().as<Conv2d>() != nullptr || trial.problem().as<Gemm>() != nullptr)
    return fma_timer(trial);
  return [products = fma_timer(trial), weights = weights_timer(trial)] {
    return std::max(products(), weights());
  };
}

}  // namespace shapejit::bench
