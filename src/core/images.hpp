// What conv2d and local2d have in common: images in a layout, and a window that slides over them.
#pragma once

#include <optional>
#include <vector>

#include "shapejit/operations.hpp"
#include "src/core/checks.hpp"

namespace shapejit {

/// Channels that lie side by side in a block; 1 for the layouts without blocks.
constexpr int64_t channel_block(Layout layout) {
  return layout == Layout::nchw8 ? 8 : layout == Layout::nchw4 ? 4 : 1;
}

/// Where the elements of a batch of images are.
struct Images {
  Images(Nchw image_extents, Layout image_layout, const std::optional<Nchw>& view = {});

  int64_t offset(int64_t n, int64_t c, int64_t h, int64_t w) const {
    return n * strides.n + c / block * strides.c + c % block + h * strides.h + w * strides.w;
  }

  /// The axes n, c, h and w, and then the one inside a block.
  std::vector<Axis> axes() const;

  /// Elements from the lowest address to just past the highest.
  int64_t span() const;

  /// True if pixel p of an image, counted row by row, is at p * strides.w.
  bool rows_adjoin() const { return extents.h == 1 || strides.h == extents.w * strides.w; }

  Nchw extents;
  Layout layout;
  int64_t block;
  Nchw strides;  ///< An axis of extent 1 has its dense stride, whatever the view said.
};

/// The strides of a view in normal form: none if they are the dense ones.
std::optional<Nchw> normalized_strides(const Images& images);

struct Window {
  Size2d kernel, stride, dilation;
  Padding pad;

  /// Input pixels from the first tap to the last.
  Size2d reach() const {
    return {(kernel.h - 1) * dilation.h + 1, (kernel.w - 1) * dilation.w + 1};
  }
  int64_t taps() const { return kernel.h * kernel.w; }
  Nchw output(const Nchw& x, int64_t k) const;
  /// Whether any window has a tap outside the image.
  bool overhangs(const Nchw& x) const;
};

/// Checks all that x, k, groups, the window and the views must satisfy.
void check_sliding(const Nchw& x, int64_t k, int64_t groups, const Window& window, Layout layout,
                   const std::optional<Nchw>& x_strides, const std::optional<Nchw>& y_strides);

/// A kernel is written HxW even when square.
template <class Op>
std::string write_kernel(const Op& op) {
  return fmt::format("{}x{}", op.kernel.h, op.kernel.w);
}

}  // namespace shapejit
