// The generic locally connected layers, which are compiled with the library. They read all of their
// layer at run time but the tile of registers, of which each pass has a few.
#include "templates/cpu/local_passes.hpp"

namespace shapejit {
namespace {

template <int kRows, int kVectors, int kLanesOfVector>
struct FixedTile {
  static constexpr int kLanes = kLanesOfVector;
  INLINE static int64_t rows() { return kRows; }
  INLINE static int64_t vectors() { return kVectors; }
  INLINE static int64_t width() { return int64_t{kVectors} * kLanes; }
};

template <LocalPass kPass, class Tile>
void run(const LocalLayer* given, const LocalOperands& operands, int64_t begin, int64_t end,
         float* __restrict scratch) {
  LocalLayer layer = *given;
  layer.rows = Tile::rows();
  layer.width = Tile::width();
  if (kPass == LocalPass::forward) layer.abreast = Tile::rows();
  const Passes<Tile> passes{layer};
  for (int64_t item = begin; item < end; ++item) {
    if constexpr (kPass == LocalPass::forward) passes.forward(operands, item, scratch);
    if constexpr (kPass == LocalPass::backward_data) passes.backward_data(operands, item, scratch);
    if constexpr (kPass == LocalPass::backward_weights)
      passes.backward_weights(operands, item, scratch);
  }
}

template <LocalPass kPass, int kRows, int kVectors, int kLanes = 8>
constexpr GenericLocalPass pass_with() {
  return {kPass, kRows, kVectors, kLanes, run<kPass, FixedTile<kRows, kVectors, kLanes>>};
}

using enum LocalPass;

constexpr GenericLocalPass kAll[] = {pass_with<forward, 6, 2>(),
                                     pass_with<forward, 8, 1>(),
                                     pass_with<forward, 1, 2>(),
                                     pass_with<forward, 4, 1, 1>(),
                                     pass_with<backward_data, 4, 2>(),
                                     pass_with<backward_data, 1, 1>(),
                                     pass_with<backward_weights, 4, 2>(),
                                     pass_with<backward_weights, 1, 1>(),
                                     pass_with<backward_weights, 1, 1, 1>()};

}  // namespace

constinit const std::span<const GenericLocalPass> kGenericLocalPasses = kAll;

}  // namespace shapejit
