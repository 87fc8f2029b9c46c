#include "src/targets/gpu/tensor_maps.hpp"

#include <algorithm>
#include <array>

namespace shapejit::gpu {
namespace {

/// The outer axes' strides are in elements. One of stride 0 becomes an axis of extent 1.
std::optional<cuda::TensorMap> map_of(const Product& product, const View& view, int64_t inner,
                                      const std::vector<Axis>& outer) {
  // Coordinates have 32 bits, and a tile runs past the last of them.
  constexpr int64_t kMostCoordinates = kMaxExtent - 256;
  constexpr int64_t kStrideLimit = int64_t{1} << 40;
  if (view.block != 1 || view.aligned_elements < view.widest_access() || inner == 0 ||
      std::max(inner, view.rows()) > kMostCoordinates) {
    return std::nullopt;
  }
  cuda::TensorMap map{.element_bytes = static_cast<int>(view.element_bytes),
                      .rounds_to_tf32 = product.arithmetic.tf32};
  map.axes = static_cast<unsigned>(outer.size() + 1);
  map.extents[0] = inner;
  for (std::size_t i = 0; i < outer.size(); ++i) {
    const int64_t bytes = outer[i].stride * view.element_bytes;
    if (bytes < 0 || bytes % 16 != 0 || bytes >= kStrideLimit) return std::nullopt;
    map.extents[i + 1] = bytes == 0 ? 1 : outer[i].extent;
    map.strides[i] = bytes == 0 ? round_up(inner * view.element_bytes, 16) : bytes;
  }
  return map;
}

bool repeats(const Axis& axis) {
  return axis.extent > 1 && axis.stride == 0;
}

}  // namespace

std::optional<cuda::TensorMap> matrix_map(const Product& product, const View& view, bool transposed,
                                          int64_t lines) {
  const int64_t depth = product.arithmetic.step_depth();
  if (view.windows) {
    // A box has the channels of one tap.
    const bool suits = transposed && view.windows->extents.c % depth == 0 && view.extents.c > 0;
    return suits ? windows_map(product, *view.windows, depth) : std::nullopt;
  }
  const std::optional<int64_t> row_stride = view.row_stride();
  if (!view.is_matrix() || !row_stride || view.extents.c == 0) return std::nullopt;
  Axis inner{view.extents.c, view.strides.c};
  Axis next{view.rows(), *row_stride};
  if (transposed) std::swap(inner, next);
  if (inner.stride != 1 || repeats(next)) return std::nullopt;
  auto map = map_of(
      product, view, inner.extent,
      {next, Axis{product.groups, view.group_stride}, Axis{product.samples, view.sample_stride}});
  if (map) map->lines = static_cast<unsigned>(transposed ? depth : lines);
  return map;
}

std::optional<cuda::TensorMap> windows_map(const Product& product, const View& view,
                                           int64_t lines) {
  const Window& window = view.window;
  const View::Depth& depth = view.depth;
  const Size2d reach = window.reach();
  // The limits of im2col mode for five axes, and for four.
  const bool fits =
      std::max({window.stride.h, window.stride.w, depth.step}) <= 8 &&
      std::max({reach.h, reach.w, depth.reach(), window.pad.top, window.pad.left, window.pad.bottom,
                window.pad.right, depth.before, depth.after}) <= (depth.exists() ? 15 : 127);
  // TMA fills in zeros only past the last group's channels, and has one axis for images and
  // samples.
  const bool regular =
      (product.groups == 1 || view.extents.c % product.arithmetic.step_depth() == 0) &&
      (product.samples == 1 || view.extents.n == 1);
  std::vector<Axis> axes = {{view.extents.w, view.strides.w}, {view.extents.h, view.strides.h}};
  if (depth.exists()) axes.push_back({depth.extent, depth.stride});
  axes.push_back({view.extents.n * product.samples, view.strides.n + view.sample_stride});
  if (!fits || !regular || view.strides.c != 1 || std::ranges::any_of(axes, repeats))
    return std::nullopt;

  auto map = map_of(product, view, view.extents.c * product.groups, axes);
  if (!map) return std::nullopt;
  const auto narrow = [](int64_t w, int64_t h, int64_t d) {
    return std::array{static_cast<int>(w), static_cast<int>(h), static_cast<int>(d)};
  };
  map->lines = static_cast<unsigned>(lines);
  map->windows = {
      .first = narrow(-window.pad.left, -window.pad.top, -depth.before),
      .last = narrow(window.pad.right - reach.w + 1, window.pad.bottom - reach.h + 1,
                     depth.after - depth.reach() + 1),
      .steps = narrow(window.stride.w, window.stride.h, depth.exists() ? depth.step : 1)};
  return map;
}

}  // namespace shapejit::gpu
