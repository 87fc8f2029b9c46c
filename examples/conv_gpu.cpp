// The layer of conv_cpu.cpp in bf16 on a GPU, given as a struct. No CUDA header is needed.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <shapejit/shapejit.hpp>
#include <vector>

namespace {

double from_bf16(std::uint16_t positive) {
  return std::ldexp(128 + positive % 128, positive / 128 - 134);
}

void run() {
  constexpr std::size_t kChannels = 64;
  constexpr std::size_t kSide = 56;
  constexpr std::uint16_t kOne = 0x3F80;
  std::vector<std::uint16_t> host(kSide * kSide * kChannels, kOne);
  const std::vector<std::uint16_t> weights(kChannels * kChannels * 3 * 3, kOne);

  const shapejit::Runtime jit;
  const auto conv = jit.compile(shapejit::Conv2d{.x = {1, kChannels, kSide, kSide},
                                                 .k = kChannels,
                                                 .kernel = 3,
                                                 .pad = 1,
                                                 .layout = shapejit::Layout::nhwc,
                                                 .dtype = shapejit::DType::bf16},
                                "cuda");
  const auto w = conv.pack(weights.data());
  const auto workspace = conv.make_workspace();
  const shapejit::Buffer x("cuda", host.size() * sizeof(host[0]));
  const shapejit::Buffer y("cuda", x.size());
  x.upload(host.data());
  conv({.x = x.data(), .w = w, .y = y.data()}, {.workspace = workspace, .stream = nullptr});
  y.download(host.data());

  std::printf("%s: corner %.0f, centre %.0f\n", conv.plan().c_str(), from_bf16(host[0]),
              from_bf16(host[(kSide + 1) * kChannels]));
}

}  // namespace

int main() {
  try {
    run();
  } catch (const shapejit::TargetUnavailable& error) {
    std::printf("There is no GPU to run on: %s\n", error.what());
  }
}
