#include "src/operations/local2d/cuda/layer_plan.hpp"

#include <algorithm>

namespace shapejit::local2d {

cuda::Prelude LayerPlan::layer_prelude(const WarpGrid& grid) const {
  const Geometry& whole = geometry();
  const Window& window = whole.window;
  const auto early = early_bytes();
  cuda::Prelude text = product().prelude(1, reach_of_invalid_taps());
  product().a.specialize(text, "A", 1);
  product().b.specialize(text, "B", 1);
  product().y.specialize(text, "Y", 1);
  return text.fixed_bool("kBackward", whole.pass == Pass::backward_data)
      .variable_bool("kFlip", whole.layer.flip)
      .variable_index("kImages", whole.x.extents.n)
      .variable_index("kGroupInputs", whole.group_inputs())
      .variable_index("kGroupOutputs", whole.group_outputs())
      .variable_index("kOutH", whole.y.extents.h)
      .variable_index("kOutW", whole.y.extents.w)
      .variable_index("kKernelH", window.kernel.h)
      .variable_index("kKernelW", window.kernel.w)
      .variable_index("kStrideH", window.stride.h)
      .variable_index("kStrideW", window.stride.w)
      .variable_index("kPadTop", window.pad.top)
      .variable_index("kPadLeft", window.pad.left)
      .variable_index("kPhases", grid.work.phases)
      .fixed_bool("kTensorCores", grid.tensor_cores)
      .fixed_int("kTileN", grid.tile_n)
      .fixed_int("kTileK", grid.tile_k)
      .fixed_int("kPositions", grid.positions)
      .fixed_int("kWarpsD", grid.warps_d)
      .variable_index("kImageTiles", grid.image_tiles())
      .variable_index("kFilterTiles", grid.filter_tiles())
      .variable_index("kColumnTiles", grid.column_tiles())
      .fixed_int("kBlocksPerSm", grid.resident)
      .fixed_int("kEarlyBlocks", early[0] + early[1] > 0
                                     ? std::min(own_demand().tiles, product().gpu.multiprocessors)
                                     : 0)
      .fixed_int("kEarlyBytesOfA", early[0])
      .fixed_int("kEarlyBytesOfB", early[1]);
}

bool LayerPlan::leaves_room() const {
  const gpu::Demand asked = own_demand();
  return !is_generic() &&
         starts_next_early(asked.tiles, asked.resident, product().gpu.multiprocessors);
}

std::array<int64_t, 2> LayerPlan::early_bytes() const {
  // Any more outlast the previous grid, and hold up this one's first loads.
  constexpr int64_t kMostBytes = 9 << 20;
  const Geometry& whole = geometry();
  const auto if_dense = [](const Images& images) {
    return normalized_strides(images) ? 0 : images.span();
  };
  const int64_t a = if_dense(whole.pass == Pass::backward_data ? whole.y : whole.x);
  const int64_t b = whole.pass == Pass::backward_weights ? if_dense(whole.y) : whole.weights();
  const int64_t size = product().a.element_bytes;
  if (!leaves_room() || product().a.aligned_elements < product().a.widest_access() ||
      (a + b) * size > kMostBytes) {
    return {};
  }
  return {a * size / 16 * 16, b * size / 16 * 16};
}

/// Kernels form, and never follow, the offsets of positions around the weights.
int64_t LayerPlan::reach_of_invalid_taps() const {
  const Window& window = geometry_->window;
  const Nchw& x = geometry_->x.extents;
  const double side = real(std::max(x.h + window.pad.top, x.w + window.pad.left) +
                           std::max(window.stride.h, window.stride.w) * 8);
  const double row =
      real(geometry_->weights()) / real(geometry_->y.extents.h * geometry_->layer.groups);
  return static_cast<int64_t>(std::min(real(geometry_->weights()) + row * (side + 256), 0x1p62));
}

}  // namespace shapejit::local2d
