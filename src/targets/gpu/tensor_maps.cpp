#include "src/targets/gpu/tensor_maps.hpp"

#include <algorithm>
#include <array>

namespace shapejit::gpu {
namespace {

/// The outer axes' strides are in elements. One of stride 0 becomes an axis of extent 1.
std::optional<cuda::TensorMap> map_of(const Product& product, const View& view, int64_t inner,
                                      const std::array<Axis, 3>& outer) {
  // Coordinates have 32 bits, and a tile runs past the last of them.
  constexpr int64_t kMostCoordinates = kMaxExtent - 256;
  constexpr int64_t kStrideLimit = int64_t{1} << 40;
  if (view.block != 1 || view.aligned_elements < view.widest_access() || inner == 0 ||
      std::max(inner, view.rows()) > kMostCoordinates) {
    return std::nullopt;
  }
  cuda::TensorMap map{.element_bytes = static_cast<int>(view.element_bytes),
                      .rounds_to_tf32 = product.arithmetic.tf32};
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
  const std::optional<int64_t> row_stride = view.row_stride();
  if (!view.is_matrix() || !row_stride || view.extents.c == 0) return std::nullopt;
  Axis inner{view.extents.c, view.strides.c};
  Axis next{view.rows(), *row_stride};
  if (transposed) std::swap(inner, next);
  if (inner.stride != 1 || repeats(next)) return std::nullopt;
  auto map = map_of(
      product, view, inner.extent,
      {next, Axis{product.groups, view.group_stride}, Axis{product.samples, view.sample_stride}});
  if (map) map->lines = static_cast<unsigned>(transposed ? product.arithmetic.step_depth() : lines);
  return map;
}

std::optional<cuda::TensorMap> windows_map(const Product& product, int64_t lines) {
  const View& a = product.a;
  const Window& window = a.window;
  const Size2d reach = window.reach();
  // The limits of im2col mode for four axes.
  const bool fits = std::max(window.stride.h, window.stride.w) <= 8 &&
                    std::max({reach.h, reach.w, window.pad.top, window.pad.left, window.pad.bottom,
                              window.pad.right}) <= 127;
  // TMA fills in zeros only past the last group's channels, and has one axis for images and
  // samples.
  const bool regular =
      (product.groups == 1 || a.extents.c % product.arithmetic.step_depth() == 0) &&
      (product.samples == 1 || a.extents.n == 1);
  const std::array axes = {Axis{a.extents.w, a.strides.w}, Axis{a.extents.h, a.strides.h},
                           Axis{a.extents.n * product.samples, a.strides.n + a.sample_stride}};
  if (!fits || !regular || a.strides.c != 1 || std::ranges::any_of(axes, repeats))
    return std::nullopt;

  auto map = map_of(product, a, a.extents.c * product.groups, axes);
  if (!map) return std::nullopt;
  const auto narrow = [](int64_t w, int64_t h) {
    return std::array{static_cast<int>(w), static_cast<int>(h)};
  };
  map->lines = static_cast<unsigned>(lines);
  map->windows = {.first = narrow(-window.pad.left, -window.pad.top),
                  .last = narrow(window.pad.right - reach.w + 1, window.pad.bottom - reach.h + 1),
                  .steps = narrow(window.stride.w, window.stride.h)};
  return map;
}

}  // namespace shapejit::gpu
