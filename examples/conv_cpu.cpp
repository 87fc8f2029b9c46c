// One 3x3 layer on the CPU. With ones everywhere, each output counts its taps inside the image.
#include <cstdio>
#include <shapejit/shapejit.hpp>
#include <vector>

int main() {
  constexpr std::size_t kChannels = 64;
  constexpr std::size_t kSide = 56;
  const std::vector<float> x(kChannels * kSide * kSide, 1);
  const std::vector<float> weights(kChannels * kChannels * 3 * 3, 1);
  std::vector<float> y(x.size());

  const shapejit::Runtime jit;
  const auto conv = jit.compile("conv2d x=1x64x56x56 k=64 kernel=3x3 pad=1 act=relu");
  const auto w = conv.pack(weights.data());
  const auto workspace = conv.make_workspace();
  conv({.x = x.data(), .w = w, .y = y.data()}, {.workspace = workspace});

  std::printf("%s: corner %.0f, centre %.0f\n", conv.plan().c_str(), y[0],
              y[y.size() / 2 + kSide + 1]);
}
