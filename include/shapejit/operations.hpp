// One plain struct per operation. Members are named like the fields of a problem line, and
// docs/operations.md defines them. Strides count elements.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace shapejit {

/// c128 is any 16-byte element, and for transposes only. s64 is for those and for indices. e4m3
/// is the 8-bit float without infinities, for a Linear.
enum class DType : std::uint8_t { f64, f32, f16, bf16, s8, u8, s32, c128, s64, e4m3 };
/// nchw4 and nchw8 hold channels in blocks of 4 or 8, the last block padded with zeros.
enum class Layout : std::uint8_t { nchw, nhwc, nchw4, nchw8 };
enum class WeightLayout : std::uint8_t { oihw, ohwi };
enum class Activation : std::uint8_t { none, relu, relu6, sigmoid, hswish, silu, gelu };
enum class Math : std::uint8_t { strict, tf32 };
enum class ConvAlgo : std::uint8_t { automatic, direct, winograd2, winograd4, winograd6 };
enum class ConvPass : std::uint8_t { forward, transposed, backward_data, backward_weights };
enum class Prepack : std::uint8_t { none, a, b, ab };
enum class Reduction : std::uint8_t { sum, mean, max };
enum class Normalization : std::uint8_t { layer, rms, softmax };
enum class Interpolation : std::uint8_t { nearest, nearest_exact, bilinear };
enum class Mask : std::uint8_t { none, additive, boolean };

/// Bytes in one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::s8:
    case DType::u8:
    case DType::e4m3:
      return 1;
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::f32:
    case DType::s32:
      return 4;
    case DType::f64:
    case DType::s64:
      return 8;
    case DType::c128:
      return 16;
  }
  return 0;
}

/// Extents or strides of a batch of images, in this order whatever the layout.
struct Nchw {
  std::int64_t n = 0, c = 0, h = 0, w = 0;
};

struct Size2d {
  constexpr Size2d(std::int64_t both = 0) : h(both), w(both) {}
  constexpr Size2d(std::int64_t height, std::int64_t width) : h(height), w(width) {}

  std::int64_t h, w;
};

struct Padding {
  constexpr Padding(std::int64_t all = 0) : Padding(all, all) {}
  constexpr Padding(std::int64_t h, std::int64_t w) : Padding(h, w, h, w) {}
  constexpr Padding(std::int64_t above, std::int64_t before, std::int64_t below, std::int64_t after)
      : top(above), left(before), bottom(below), right(after) {}

  std::int64_t top, left, bottom, right;
};

/// y = act(conv(x, w) + bias + residual).
struct Conv2d {
  Nchw x{};
  std::int64_t k = 0;  ///< Output channels.
  Size2d kernel{};
  Size2d stride = 1;
  Size2d dilation = 1;
  Padding pad{};
  std::int64_t groups = 1;
  bool flip = false;  ///< True convolution instead of cross-correlation.
  Layout layout = Layout::nchw;
  std::optional<Nchw> x_strides{};  ///< In a blocked layout, `c` steps from block to block.
  std::optional<Nchw> y_strides{};
  WeightLayout w_layout = WeightLayout::oihw;
  bool per_sample = false;  ///< Each image has its own filters.
  ConvAlgo algo = ConvAlgo::automatic;
  DType dtype = DType::f32;
  bool bias = false;
  bool residual = false;
  Activation act = Activation::none;
  std::optional<DType> out_dtype{};
  Math math = Math::strict;
  std::optional<std::int64_t> align{};  ///< Bytes that every operand is aligned to.
};

/// Every convolution but a Conv2d: in one or three dimensions, transposed, or a gradient. Its rank
/// is that of x, less two. A gradient has the members of its forward layer, whose `x_strides` are
/// also those of dx, and `y_strides` those of dy.
struct Conv {
  ConvPass pass = ConvPass::forward;
  std::vector<std::int64_t> x{};  ///< N, C, and an extent for each axis.
  std::int64_t k = 0;
  /// Each has one number, or one for each axis. `pad` may also list those before and then after.
  std::vector<std::int64_t> kernel{}, stride{1}, dilation{1}, pad{0}, output_pad{0};
  std::int64_t groups = 1;
  bool flip = false;
  Layout layout = Layout::nchw;                        ///< Channels first or last.
  std::vector<std::int64_t> x_strides{}, y_strides{};  ///< One per axis of x; empty is dense.
  WeightLayout w_layout = WeightLayout::oihw;
  bool per_sample = false;
  ConvAlgo algo = ConvAlgo::automatic;
  double x_slope = 1;  ///< x is read as leaky_relu(x, x_slope).
  DType dtype = DType::f32;
  bool bias = false;
  bool residual = false;
  Activation act = Activation::none;
  std::optional<DType> out_dtype{};
  Math math = Math::strict;
  std::optional<std::int64_t> align{};
};

/// Row-major c = act(alpha op(a) op(b) + beta c + bias + residual).
struct Gemm {
  std::int64_t m = 0, n = 0, k = 0;
  bool ta = false, tb = false;
  std::optional<std::int64_t> lda{}, ldb{}, ldc{};
  double alpha = 1, beta = 0;
  std::int64_t batch = 1;
  std::optional<std::int64_t> stride_a{}, stride_b{}, stride_c{};  ///< 0 broadcasts a or b.
  Prepack prepack = Prepack::none;
  DType dtype = DType::f32;
  bool bias = false;
  bool residual = false;
  Activation act = Activation::none;
  std::optional<DType> out_dtype{};
  Math math = Math::strict;
  std::optional<std::int64_t> align{};
};

/// A convolution whose filters differ at every output position, on nchw data. The weights are
/// (G, OH, OW, C/G, R, S, K/G), and are never packed.
struct Local2d {
  Nchw x{};
  std::int64_t k = 0;
  Size2d kernel{};
  Size2d stride = 1;
  Padding pad{};
  std::int64_t groups = 1;
  bool flip = false;
  std::optional<Nchw> x_strides{};
  std::optional<Nchw> y_strides{};
  DType dtype = DType::f32;
  bool bias = false;
  bool residual = false;
  Activation act = Activation::none;
  std::optional<DType> out_dtype{};
  Math math = Math::strict;
  std::optional<std::int64_t> align{};
};

enum class Local2dGradient : std::uint8_t { data, weights };

/// A gradient of the Local2d with these members, given dy, the gradient before its epilogue.
/// `x_strides` are also those of dx, and `y_strides` those of dy.
template <Local2dGradient>
struct Local2dBackward {
  static Local2dBackward of(const Local2d& layer) {
    return {layer.x,    layer.k,         layer.kernel,    layer.stride, layer.pad,  layer.groups,
            layer.flip, layer.x_strides, layer.y_strides, layer.dtype,  layer.align};
  }
  Nchw x{};
  std::int64_t k = 0;
  Size2d kernel{};
  Size2d stride = 1;
  Padding pad{};
  std::int64_t groups = 1;
  bool flip = false;
  std::optional<Nchw> x_strides{};
  std::optional<Nchw> y_strides{};
  DType dtype = DType::f32;
  std::optional<std::int64_t> align{};
};

/// dx, from dy and w.
using Local2dBackwardData = Local2dBackward<Local2dGradient::data>;
/// dw, from x and dy.
using Local2dBackwardWeights = Local2dBackward<Local2dGradient::weights>;

/// y = numpy.transpose(x, perm) or, with `from` and `to`, a change of layout of NxCxHxW images.
struct Transpose {
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> perm{};       ///< Empty reverses the axes.
  std::vector<std::int64_t> x_strides{};  ///< One per axis of x; empty is dense.
  std::vector<std::int64_t> y_strides{};  ///< One per axis of y; empty is dense.
  std::optional<Layout> from{}, to{};
  DType dtype = DType::f32;
  std::optional<std::int64_t> align{};
};

/// y = x, converted. Problem::with_epilogue gives it an expression, in which x is `acc`.
struct Elementwise {
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> x_strides{}, y_strides{};  ///< One per axis; empty is dense.
  DType dtype = DType::f32;
  std::optional<DType> out_dtype{};
  std::optional<std::int64_t> align{};
};

/// y has x's shape, with an extent of 1 along `axes`.
struct Reduce {
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> axes{};  ///< Empty is the last.
  Reduction kind = Reduction::sum;
  std::vector<std::int64_t> x_strides{}, y_strides{};
  DType dtype = DType::f32;
  std::optional<DType> out_dtype{};
  std::optional<std::int64_t> align{};
};

/// Layer or RMS normalization, or softmax, over `axes`. A weight and a bias go in an expression.
struct Normalize {
  std::vector<std::int64_t> shape{};
  std::vector<std::int64_t> axes{};  ///< Empty is the last.
  Normalization kind = Normalization::layer;
  std::int64_t groups = 1;  ///< Parts of axis 1 that are normalized apart.
  double eps = 1e-5;
  std::vector<std::int64_t> x_strides{}, y_strides{};
  DType dtype = DType::f32;
  std::optional<DType> out_dtype{};
  std::optional<std::int64_t> align{};
};

/// Reduces windows of each channel. With `size` in place of `kernel` it is adaptive.
struct Pool2d {
  Nchw x{};
  Reduction kind = Reduction::max;
  std::optional<Size2d> kernel{};
  std::optional<Size2d> stride{};  ///< The kernel, if unset.
  Size2d dilation = 1;
  Padding pad{};
  bool ceil = false;       ///< Adds a last window where it would fit only in part.
  bool count_pad = false;  ///< A mean counts the padding.
  std::optional<Size2d> size{};
  Layout layout = Layout::nchw;
  std::optional<Nchw> x_strides{}, y_strides{};
  DType dtype = DType::f32;
  std::optional<DType> out_dtype{};
  std::optional<std::int64_t> align{};
};

/// As torch.nn.functional.interpolate.
struct Resize2d {
  Nchw x{};
  Size2d size{};
  Interpolation mode = Interpolation::nearest;
  bool align_corners = false;
  std::optional<double> scale_h{}, scale_w{};  ///< The ratio of the sizes, if unset.
  Layout layout = Layout::nchw;
  std::optional<Nchw> x_strides{}, y_strides{};
  DType dtype = DType::f32;
  std::optional<DType> out_dtype{};
  std::optional<std::int64_t> align{};
};

/// y = x[indices], where x is a table of rows x width.
struct Gather {
  std::vector<std::int64_t> shape{};  ///< Of the indices, which are dense.
  std::int64_t rows = 0, width = 0;
  std::vector<std::int64_t> x_strides{}, y_strides{};
  DType index_dtype = DType::s64;
  DType dtype = DType::f32;
  std::optional<DType> out_dtype{};
  std::optional<std::int64_t> align{};
};

/// y = softmax(scale q k' + mask) v, for each head. q, k, v and y are batch x heads x tokens x
/// width.
struct Attention {
  std::int64_t batch = 1, heads = 1;
  std::optional<std::int64_t> kv_heads{};  ///< `heads`, if unset.
  std::int64_t queries = 0;
  std::optional<std::int64_t> keys{};  ///< `queries`, if unset.
  std::int64_t width = 0;
  std::optional<double> scale{};  ///< 1 / sqrt(width), if unset.
  bool causal = false;
  Mask mask = Mask::none;
  std::vector<std::int64_t> mask_axes{};  ///< Those that a dense mask has; empty is all four.
  std::vector<std::int64_t> mask_strides{};
  /// Batch, head and token, or only the last two; empty is dense.
  std::vector<std::int64_t> q_strides{}, k_strides{}, v_strides{}, y_strides{};
  DType dtype = DType::f32;
  std::optional<std::int64_t> align{};
};

/// y = x w', for weights that are narrow, gated, or one matrix for each expert. x is m x k, and a
/// matrix of w is n x k. A bias goes in an expression.
struct Linear {
  std::int64_t m = 0, n = 0, k = 0;
  /// If not 0, `offsets` says where the rows of each expert end.
  std::int64_t experts = 0;
  /// If set, w has 2n rows, and y = gate(x w[:n]') * (x w[n:]').
  Activation gate = Activation::none;
  /// 4 or 8: w is bytes, which stand for (w - w_zeros) * w_scales.
  std::int64_t bits = 0;
  std::int64_t group = 0;  ///< Terms that share a scale; 0 is all of them.
  bool zeros = false;      ///< Else each zero point is the middle of the range.
  bool prepack = false;    ///< Of floats on the CPU. Weights with `bits` are always packed.
  std::optional<std::int64_t> ldx{}, ldy{};
  /// One per axis; empty is dense. Only e4m3 has the last two.
  std::vector<std::int64_t> w_strides{}, x_scales_strides{}, w_scales_strides{};
  DType dtype = DType::f32;
  std::optional<DType> w_dtype{};  ///< Of floats; `dtype` if unset.
  std::optional<DType> out_dtype{};
  std::optional<std::int64_t> align{};
};

/// c = numpy.einsum(indices, a, b).
struct Einsum {
  std::string indices{};               ///< As in "abcd,ebfd->afce".
  std::vector<std::int64_t> a{}, b{};  ///< Their shapes.
  std::vector<std::int64_t> a_strides{}, b_strides{},
      c_strides{};  ///< One per axis; empty is dense.
  DType dtype = DType::f32;
  Math math = Math::strict;
  std::optional<std::int64_t> align{};
};

namespace detail {

/// Every operation, as the arguments of a template. The list grows, so it is not for callers.
template <template <class...> class Template>
using WithOperations = Template<Conv2d, Gemm, Local2d, Local2dBackwardData, Local2dBackwardWeights,
                                Transpose, Elementwise, Reduce, Normalize, Pool2d, Resize2d, Gather,
                                Attention, Conv, Linear, Einsum>;

}  // namespace detail

}  // namespace shapejit
