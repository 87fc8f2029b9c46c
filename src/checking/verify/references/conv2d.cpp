#include "src/checking/verify/references/images.hpp"

namespace shapejit::verify {
namespace {

Sum convolve(const Conv2d& op, const Shape& x, const Inputs& in, const Nchw& at) {
  const int64_t channels = op.x.c / op.groups;
  const int64_t first_channel = at.c / (op.k / op.groups) * channels;
  const int64_t taps = op.kernel.h * op.kernel.w;
  const int64_t filter = ((op.per_sample ? at.n * op.k : 0) + at.c) * channels * taps;
  const Tensor& image = in.x();
  const Tensor& weights = in.w();
  Sum sum;
  for (int64_t r = 0; r < op.kernel.h; ++r) {
    for (int64_t s = 0; s < op.kernel.w; ++s) {
      const int64_t h = at.h * op.stride.h - op.pad.top + r * op.dilation.h;
      const int64_t w = at.w * op.stride.w - op.pad.left + s * op.dilation.w;
      const bool inside = h >= 0 && h < op.x.h && w >= 0 && w < op.x.w;
      const int64_t tap = op.flip ? taps - 1 - (r * op.kernel.w + s) : r * op.kernel.w + s;
      for (int64_t c = 0; c < channels; ++c) {
        const double weight = weights.at(
            filter + (op.w_layout == WeightLayout::oihw ? c * taps + tap : tap * channels + c));
        sum.filter_norm += weight * weight;
        if (inside)
          sum.add(weight * (image.at(image_offset(x, at.n, first_channel + c, h, w)) -
                            in.quantization.x_zero));
      }
    }
  }
  sum.filter_norm = std::sqrt(sum.filter_norm);
  return sum;
}

}  // namespace

template <>
Reference meaning_of(const Conv2d& op) {
  const auto outputs = [](int64_t padded, int64_t kernel, int64_t dilation, int64_t stride) {
    return (padded - dilation * (kernel - 1) - 1) / stride + 1;
  };
  const int64_t height =
      outputs(op.x.h + op.pad.top + op.pad.bottom, op.kernel.h, op.dilation.h, op.stride.h);
  const int64_t width =
      outputs(op.x.w + op.pad.left + op.pad.right, op.kernel.w, op.dilation.w, op.stride.w);
  const int64_t terms = op.x.c / op.groups * op.kernel.h * op.kernel.w;
  const Shape x = image_shape(op.x, op.layout, op.x_strides);
  const Shape y = image_shape({op.x.n, op.k, height, width}, op.layout, op.y_strides);
  return {.inputs = {x, Shape::dense({op.per_sample ? op.x.n : 1, op.k, terms})},
          .y = y,
          .terms_per_output = terms,
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
            return convolve(op, x, in, {at[0], y.channel(at), at[2], at[3]});
          }};
}

}  // namespace shapejit::verify
