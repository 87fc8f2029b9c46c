// A CUDA kernel of your own, specialized on its constants and kept in shapejit's cache.
#include <cstdio>
#include <shapejit/shapejit.hpp>
#include <vector>

constexpr const char* kSource = R"(
extern "C" __global__ void ramp(float* y, float start) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < kCount) y[i] = start + kStep * i;
})";

int main() try {
  const shapejit::Runtime jit;
  const auto ramp = jit.compile_template(
      {.source = kSource, .entry = "ramp", .constants = {{"kCount", 1000}, {"kStep", 0.5F}}});

  std::vector<float> result(1000);
  const shapejit::Buffer y("cuda", result.size() * sizeof(float));
  ramp({.grid = 4, .block = 256}, y.data(), 2.0F);
  y.download(result.data());
  std::printf("the ramp ends at %.1f\n", result.back());
} catch (const shapejit::TargetUnavailable& error) {
  std::printf("no GPU to run on: %s\n", error.what());
}
