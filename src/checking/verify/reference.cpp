#include "src/checking/verify/reference.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>

namespace shapejit::verify {
namespace {

double activate(Activation act, double v) {
  switch (act) {
    case Activation::none:
      return v;
    case Activation::relu:
      return std::max(v, 0.0);
    case Activation::relu6:
      return std::clamp(v, 0.0, 6.0);
    case Activation::sigmoid:
      return 1 / (1 + std::exp(-v));
    case Activation::hswish:
      return v * std::clamp(v + 3, 0.0, 6.0) / 6;
    case Activation::silu:
      return v / (1 + std::exp(-v));
    case Activation::gelu:
      return v * std::erfc(-v / std::numbers::sqrt2) / 2;
  }
  return v;
}

/// Kahan's summation, since a plain f64 sum is less accurate than an f64 kernel must be.
void add(Expected& sum, double term) {
  const double corrected = term + sum.lost;
  const double grown = sum.value + corrected;
  sum.lost = (sum.value - grown) + corrected;
  sum.value = grown;
  sum.terms += std::abs(term);
}

/// Takes an exact sum, with its bias, through the formula of shapejit::Quantization.
template <class Op>
Expected requantize(const Op& op, const Inputs& in, double sum, int64_t channel, int64_t y_offset) {
  const DType out = op.out_dtype.value_or(op.dtype);
  const double residual = op.residual ? in.residual.at(y_offset) : 0;
  if (out == DType::s32) return {.value = activate(op.act, sum + residual)};

  const Quantization& q = in.quantization;
  Expected result;
  add(result, q.x_scale * in.w_scale.at(channel) * sum);
  if (op.residual) add(result, out == DType::f32 ? residual : q.r_scale * (residual - q.r_zero));
  result.value = activate(op.act, result.value);
  if (out == DType::f32) return result;
  const double least = out == DType::s8 ? -128 : 0;
  return {.value = std::clamp(result.value / q.y_scale + q.y_zero, least, least + 255),
          .slack = 1e-6 * (result.terms + 1) / q.y_scale};
}

template <class Op>
Expected finish(const Op& op, const Inputs& in, Expected sum, int64_t channel, int64_t y_offset) {
  if (op.bias) add(sum, in.bias.at(channel));
  if (size_of(op.dtype) == 1) return requantize(op, in, sum.value, channel, y_offset);
  if (op.residual) add(sum, in.residual.at(y_offset));
  sum.value = activate(op.act, sum.value);
  return sum;
}

Shape image_shape(const Nchw& extents, Layout layout, const std::optional<Nchw>& view) {
  const auto [n, c, h, w] = extents;
  const int64_t block = layout == Layout::nchw8 ? 8 : layout == Layout::nchw4 ? 4 : 1;
  Shape shape = Shape::dense({n, (c + block - 1) / block, h, w, block});
  if (layout == Layout::nhwc) shape.strides = {h * w * c, 1, w * c, c, 1};
  if (view) shape.strides = {view->n, view->c, view->h, view->w, 1};
  shape.channels = c;
  return shape;
}

int64_t image_offset(const Shape& shape, int64_t n, int64_t c, int64_t h, int64_t w) {
  const int64_t block = shape.extents[4];
  const int64_t channel =
      block == 1 ? c * shape.strides[1] : c / block * shape.strides[1] + c % block;
  return n * shape.strides[0] + channel + h * shape.strides[2] + w * shape.strides[3];
}

Expected convolve(const Conv2d& op, const Shape& x, const Inputs& in, const Nchw& at) {
  const int64_t channels = op.x.c / op.groups;
  const int64_t first_channel = at.c / (op.k / op.groups) * channels;
  const int64_t taps = op.kernel.h * op.kernel.w;
  const int64_t filter = ((op.per_sample ? at.n * op.k : 0) + at.c) * channels * taps;
  Expected sum;
  for (int64_t r = 0; r < op.kernel.h; ++r) {
    for (int64_t s = 0; s < op.kernel.w; ++s) {
      const int64_t h = at.h * op.stride.h - op.pad.top + r * op.dilation.h;
      const int64_t w = at.w * op.stride.w - op.pad.left + s * op.dilation.w;
      const bool inside = h >= 0 && h < op.x.h && w >= 0 && w < op.x.w;
      const int64_t tap = op.flip ? taps - 1 - (r * op.kernel.w + s) : r * op.kernel.w + s;
      for (int64_t c = 0; c < channels; ++c) {
        const double weight = in.w.at(
            filter + (op.w_layout == WeightLayout::oihw ? c * taps + tap : tap * channels + c));
        sum.filter_norm += weight * weight;
        if (inside)
          add(sum, weight * (in.x.at(image_offset(x, at.n, first_channel + c, h, w)) -
                             in.quantization.x_zero));
      }
    }
  }
  sum.filter_norm = std::sqrt(sum.filter_norm);
  return sum;
}

Reference convolution(const Conv2d& op) {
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
  return {.dtype = op.dtype,
          .out_dtype = op.out_dtype.value_or(op.dtype),
          .alignment = op.align.value_or(0),
          .x = x,
          .w = Shape::dense({op.per_sample ? op.x.n : 1, op.k, terms}),
          .y = y,
          .channels = op.k,
          .bias = op.bias,
          .residual = op.residual,
          .packs_w = !op.per_sample,
          .tf32 = op.math == Math::tf32,
          .terms_per_output = terms,
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t offset) {
            const int64_t k = y.channel(at);
            return finish(op, in, convolve(op, x, in, {at[0], k, at[2], at[3]}), k, offset);
          }};
}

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

Reference local(const Local2d& op) {
  const LocalLayer layer(op);
  const int64_t taps = op.kernel.h * op.kernel.w;
  return {.dtype = op.dtype,
          .out_dtype = op.out_dtype.value_or(op.dtype),
          .alignment = op.align.value_or(0),
          .x = layer.x,
          .w = layer.w,
          .y = layer.y,
          .channels = op.k,
          .bias = op.bias,
          .residual = op.residual,
          .terms_per_output = layer.inputs * taps,
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t offset) {
            Expected sum;
            for (int64_t i = 0; i < layer.inputs * taps; ++i) {
              const Coordinates weight{at[1] / layer.outputs,
                                       at[2],
                                       at[3],
                                       i / taps,
                                       i % taps / op.kernel.w,
                                       i % op.kernel.w,
                                       at[1] % layer.outputs};
              add(sum, layer.x_under(in.x, at[0], weight) * layer.weight_at(in.w, weight));
            }
            return finish(op, in, sum, at[1], offset);
          }};
}

/// dy has the place of x, and dx that of y.
Reference local_data_gradient(const Local2dBackwardData& op) {
  const LocalLayer layer(op);
  return {.dtype = op.dtype,
          .alignment = op.align.value_or(0),
          .x = layer.y,
          .w = layer.w,
          .y = layer.x,
          .terms_per_output = std::max<int64_t>(
              layer.outputs * op.kernel.h * op.kernel.w / op.stride.h / op.stride.w, 1),
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
            Expected sum;
            for (int64_t tap = 0; tap < op.kernel.h * op.kernel.w; ++tap) {
              Coordinates weight{
                  at[1] / layer.inputs, 0, 0, at[1] % layer.inputs, tap / op.kernel.w,
                  tap % op.kernel.w};
              const Size2d first = layer.pixel_of(weight);
              weight[1] = std::clamp<int64_t>((at[2] - first.h) / op.stride.h, 0, layer.height - 1);
              weight[2] = std::clamp<int64_t>((at[3] - first.w) / op.stride.w, 0, layer.width - 1);
              const Size2d pixel = layer.pixel_of(weight);
              for (; pixel.h == at[2] && pixel.w == at[3] && weight[6] < layer.outputs; ++weight[6])
                add(sum, layer.y_over(in.x, at[0], weight) * layer.weight_at(in.w, weight));
            }
            return sum;
          }};
}

/// dy has the place of w, and dw that of y.
Reference local_weights_gradient(const Local2dBackwardWeights& op) {
  const LocalLayer layer(op);
  return {.dtype = op.dtype,
          .alignment = op.align.value_or(0),
          .x = layer.x,
          .w = layer.y,
          .y = layer.w,
          .terms_per_output = std::max<int64_t>(op.x.n, 1),
          .compute = [=](const Inputs& in, const Coordinates& weight, int64_t /*offset*/) {
            Expected sum;
            for (int64_t n = 0; n < op.x.n; ++n)
              add(sum, layer.x_under(in.x, n, weight) * layer.y_over(in.w, n, weight));
            return sum;
          }};
}

Shape matrix_shape(int64_t batch, int64_t rows, int64_t columns, bool transposed,
                   std::optional<int64_t> leading, std::optional<int64_t> batch_stride) {
  const int64_t ld = leading.value_or(transposed ? rows : columns);
  return {{batch, rows, columns},
          {batch_stride.value_or(ld * (transposed ? columns : rows)), transposed ? 1 : ld,
           transposed ? ld : 1}};
}

Reference product(const Gemm& op) {
  const Shape a = matrix_shape(op.batch, op.m, op.k, op.ta, op.lda, op.stride_a);
  const Shape b = matrix_shape(op.batch, op.k, op.n, op.tb, op.ldb, op.stride_b);
  return {.dtype = op.dtype,
          .out_dtype = op.out_dtype.value_or(op.dtype),
          .alignment = op.align.value_or(0),
          .x = a,
          .w = b,
          .y = matrix_shape(op.batch, op.m, op.n, false, op.ldc, op.stride_c),
          .channels = op.n,
          .bias = op.bias,
          .residual = op.residual,
          .reads_y = op.beta != 0,
          .matrices = true,
          .packs_x = op.prepack == Prepack::a || op.prepack == Prepack::ab,
          .packs_w = op.prepack == Prepack::b || op.prepack == Prepack::ab,
          .tf32 = op.math == Math::tf32,
          .terms_per_output = std::max<int64_t>(op.k, 1),
          .compute = [=](const Inputs& in, const Coordinates& at, int64_t offset) {
            Expected sum;
            for (int64_t i = 0; i < op.k; ++i) {
              add(sum,
                  op.alpha *
                      (in.x.at(at[0] * a.strides[0] + at[1] * a.strides[1] + i * a.strides[2]) -
                       in.quantization.x_zero) *
                      in.w.at(at[0] * b.strides[0] + i * b.strides[1] + at[2] * b.strides[2]));
            }
            if (op.beta != 0) add(sum, op.beta * in.y.at(offset));
            return finish(op, in, sum, at[2], offset);
          }};
}

Reference layout_change(const Transpose& op, Layout from, Layout to) {
  const Nchw extents{op.shape[0], op.shape[1], op.shape[2], op.shape[3]};
  const Shape x = image_shape(extents, from, {});
  const Shape y = image_shape(extents, to, {});
  return {.dtype = op.dtype,
          .alignment = op.align.value_or(0),
          .x = x,
          .y = y,
          .source = [=](const Coordinates& at) {
            return image_offset(x, at[0], y.channel(at), at[2], at[3]);
          }};
}

Reference permutation(const Transpose& op) {
  Shape x = Shape::dense(op.shape);
  if (!op.x_strides.empty()) x.strides = op.x_strides;
  const std::size_t rank = op.shape.size();
  Shape seen_from_y;
  for (std::size_t i = 0; i < rank; ++i) {
    const std::size_t axis = op.perm.empty() ? rank - 1 - i : op.perm[i];
    seen_from_y.extents.push_back(x.extents[axis]);
    seen_from_y.strides.push_back(x.strides[axis]);
  }
  Shape y = Shape::dense(seen_from_y.extents);
  if (!op.y_strides.empty()) y.strides = op.y_strides;
  return {.dtype = op.dtype,
          .alignment = op.align.value_or(0),
          .x = x,
          .y = y,
          .source = [=](const Coordinates& at) {
            int64_t offset = 0;
            for (std::size_t i = 0; i < rank; ++i) offset += at[i] * seen_from_y.strides[i];
            return offset;
          }};
}

}  // namespace

Reference reference_of(const Problem& problem) {
  if (const auto* conv = problem.as<Conv2d>()) return convolution(*conv);
  if (const auto* gemm = problem.as<Gemm>()) return product(*gemm);
  if (const auto* op = problem.as<Local2d>()) return local(*op);
  if (const auto* op = problem.as<Local2dBackwardData>()) return local_data_gradient(*op);
  if (const auto* op = problem.as<Local2dBackwardWeights>()) return local_weights_gradient(*op);
  const Transpose& op = *problem.as<Transpose>();
  return op.from && op.to ? layout_change(op, *op.from, *op.to) : permutation(op);
}

}  // namespace shapejit::verify
