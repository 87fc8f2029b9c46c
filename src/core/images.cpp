#include "src/core/images.hpp"

#include <cstdlib>

namespace shapejit {
namespace {

Nchw dense_strides(const Nchw& extents, Layout layout) {
  const auto [n, c, h, w] = extents;
  if (layout == Layout::nhwc) return {h * w * c, 1, w * c, c};
  const int64_t block = channel_block(layout);
  return {round_up(c, block) * h * w, h * w * block, w * block, block};
}

}  // namespace

Images::Images(Nchw image_extents, Layout image_layout, const std::optional<Nchw>& view)
    : extents(image_extents),
      layout(image_layout),
      block(channel_block(image_layout)),
      strides(dense_strides(image_extents, image_layout)) {
  if (!view) return;
  if (extents.n > 1) strides.n = view->n;
  if (extents.c > block) strides.c = view->c;
  if (extents.h > 1) strides.h = view->h;
  if (extents.w > 1) strides.w = view->w;
}

std::vector<Axis> Images::axes() const {
  return {{extents.n, strides.n},
          {ceil_div(extents.c, block), strides.c},
          {extents.h, strides.h},
          {extents.w, strides.w},
          {block, 1}};
}

int64_t Images::span() const {
  int64_t elements = 1;
  for (const Axis& axis : axes()) elements += (axis.extent - 1) * std::abs(axis.stride);
  return elements;
}

std::optional<Nchw> normalized_strides(const Images& images) {
  const Nchw dense = dense_strides(images.extents, images.layout);
  const Nchw& view = images.strides;
  const bool same =
      view.n == dense.n && view.c == dense.c && view.h == dense.h && view.w == dense.w;
  return same ? std::nullopt : std::optional(view);
}

Nchw Window::output(const Nchw& x, int64_t k) const {
  return {x.n, k, (x.h + pad.top + pad.bottom - reach().h) / stride.h + 1,
          (x.w + pad.left + pad.right - reach().w) / stride.w + 1};
}

bool Window::overhangs(const Nchw& x) const {
  const Nchw y = output(x, 1);
  return pad.top > 0 || pad.left > 0 || (y.h - 1) * stride.h + reach().h > x.h ||
         (y.w - 1) * stride.w + reach().w > x.w;
}

void check_sliding(const Nchw& x, int64_t k, int64_t groups, const Window& window, Layout layout,
                   const std::optional<Nchw>& x_strides, const std::optional<Nchw>& y_strides) {
  const Padding& pad = window.pad;
  check_range("x", {x.c, x.h, x.w}, 1);
  check_range("x", {x.n}, 0);
  check_range("k", {k}, 1);
  check_range("kernel", {window.kernel.h, window.kernel.w}, 1);
  check_range("stride", {window.stride.h, window.stride.w}, 1);
  check_range("dilation", {window.dilation.h, window.dilation.w}, 1);
  check_range("pad", {pad.top, pad.left, pad.bottom, pad.right}, 0);
  check_range("groups", {groups}, 1);
  require(x.c % groups == 0 && k % groups == 0, "groups",
          "{} must divide both the {} input and the {} output channels", groups, x.c, k);

  const Size2d padded(x.h + pad.top + pad.bottom, x.w + pad.left + pad.right);
  const Size2d reach = window.reach();
  require(std::max(padded.h, padded.w) <= kMaxExtent, "pad",
          "the padded image is {}x{}, past the limit of {}", padded.h, padded.w, kMaxExtent);
  require(reach.h <= padded.h && reach.w <= padded.w, "kernel",
          "it spans {}x{}, more than the padded image of {}x{}; shrink it or add pad", reach.h,
          reach.w, padded.h, padded.w);

  const Nchw y = window.output(x, k);
  check_size("x", {x.n, x.c, x.h, x.w});
  check_size("k", {y.n, y.c, y.h, y.w});
  check_size("kernel", {k, x.c / groups, window.kernel.h, window.kernel.w});
  check_input_view(x_strides ? "x_strides" : "x", Images(x, layout, x_strides).axes());
  check_output_view(y_strides ? "y_strides" : "k", Images(y, layout, y_strides).axes());
}

}  // namespace shapejit
