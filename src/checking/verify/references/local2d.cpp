#include <algorithm>
#include <numeric>

#include "src/checking/verify/references/images.hpp"

namespace shapejit::verify {
namespace {

/// The tensors of a locally connected layer, and which of their elements meet in a product.
template <class Op>
struct LocalLayer {
  explicit LocalLayer(const Op& layer)
      : op(layer),
        height((op.x.h + op.pad.top + op.pad.bottom - op.kernel.h) / op.stride.h + 1),
        width((op.x.w + op.pad.left + op.pad.right - op.kernel.w) / op.stride.w + 1),
        inputs(op.x.c / op.groups),
        outputs(op.k / op.groups),
        x(image_shape(op.x, Layout::nchw, op.x_strides)),
        w(Shape::dense({op.groups, height, width, inputs, op.kernel.h, op.kernel.w, outputs})),
        y(image_shape({op.x.n, op.k, height, width}, Layout::nchw, op.y_strides)) {}

  /// The pixel that a weight multiplies, which may be in the padding.
  Size2d pixel_of(const Coordinates& weight) const {
    return {
        weight[1] * op.stride.h - op.pad.top + (op.flip ? op.kernel.h - 1 - weight[4] : weight[4]),
        weight[2] * op.stride.w - op.pad.left +
            (op.flip ? op.kernel.w - 1 - weight[5] : weight[5])};
  }

  double x_under(const Tensor& values, int64_t n, const Coordinates& weight) const {
    const auto [h, v] = pixel_of(weight);
    if (h < 0 || h >= op.x.h || v < 0 || v >= op.x.w) return 0;
    return values.at(image_offset(x, n, weight[0] * inputs + weight[3], h, v));
  }

  double y_over(const Tensor& values, int64_t n, const Coordinates& weight) const {
    return values.at(image_offset(y, n, weight[0] * outputs + weight[6], weight[1], weight[2]));
  }

  double weight_at(const Tensor& values, const Coordinates& weight) const {
    return values.at(
        std::inner_product(w.strides.begin(), w.strides.end(), weight.begin(), int64_t{0}));
  }

  Op op;
  int64_t height, width, inputs, outputs;
  Shape x, w, y;
};

}  // namespace

template <>
Reference meaning_of(const Local2d& op) {
  const LocalLayer layer(op);
  const int64_t taps = op.kernel.h * op.kernel.w;
  return {.inputs = {layer.x, layer.w},
          .y = layer.y,
          .terms_per_output = layer.inputs * taps,
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
            Sum sum;
            for (int64_t i = 0; i < layer.inputs * taps; ++i) {
              const Coordinates weight{at[1] / layer.outputs,
                                       at[2],
                                       at[3],
                                       i / taps,
                                       i % taps / op.kernel.w,
                                       i % op.kernel.w,
                                       at[1] % layer.outputs};
              sum.add(layer.x_under(in.x(), at[0], weight) * layer.weight_at(in.w(), weight));
            }
            return sum;
          }};
}

template <>
Reference meaning_of(const Local2dBackwardData& op) {
  const LocalLayer layer(op);
  return {.inputs = {layer.y, layer.w},
          .y = layer.x,
          .terms_per_output = std::max<int64_t>(
              layer.outputs * op.kernel.h * op.kernel.w / op.stride.h / op.stride.w, 1),
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
            Sum sum;
            for (int64_t tap = 0; tap < op.kernel.h * op.kernel.w; ++tap) {
              Coordinates weight{
                  at[1] / layer.inputs, 0, 0, at[1] % layer.inputs, tap / op.kernel.w,
                  tap % op.kernel.w};
              const Size2d first = layer.pixel_of(weight);
              weight[1] = std::clamp<int64_t>((at[2] - first.h) / op.stride.h, 0, layer.height - 1);
              weight[2] = std::clamp<int64_t>((at[3] - first.w) / op.stride.w, 0, layer.width - 1);
              const Size2d pixel = layer.pixel_of(weight);
              for (; pixel.h == at[2] && pixel.w == at[3] && weight[6] < layer.outputs; ++weight[6])
                sum.add(layer.y_over(in.of(Role::input, 0), at[0], weight) *
                        layer.weight_at(in.w(), weight));
            }
            return sum;
          }};
}

template <>
Reference meaning_of(const Local2dBackwardWeights& op) {
  const LocalLayer layer(op);
  return {.inputs = {layer.x, layer.y},
          .y = layer.w,
          .terms_per_output = std::max<int64_t>(op.x.n, 1),
          .compute = [=](const Inputs& in, const Coordinates& weight, int64_t /*offset*/) {
            Sum sum;
            for (int64_t n = 0; n < op.x.n; ++n)
              sum.add(layer.x_under(in.x(), n, weight) *
                      layer.y_over(in.of(Role::input, 1), n, weight));
            return sum;
          }};
}

}  // namespace shapejit::verify
