// One plain struct per operation. Members are named like the fields of a problem line, and
// docs/operations.md defines them. Strides count elements.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace shapejit {

/// c128 is any 16-byte element, and for transposes only.
enum class DType : std::uint8_t { f64, f32, f16, bf16, s8, u8, s32, c128 };
/// nchw4 and nchw8 hold channels in blocks of 4 or 8, the last block padded with zeros.
enum class Layout : std::uint8_t { nchw, nhwc, nchw4, nchw8 };
enum class WeightLayout : std::uint8_t { oihw, ohwi };
enum class Activation : std::uint8_t { none, relu, relu6, sigmoid, hswish, silu, gelu };
enum class Math : std::uint8_t { strict, tf32 };
enum class ConvAlgo : std::uint8_t { automatic, direct, winograd2, winograd4, winograd6 };
enum class Prepack : std::uint8_t { none, a, b, ab };

/// Bytes in one element.
constexpr int size_of(DType dtype) {
  switch (dtype) {
    case DType::s8:
    case DType::u8:
      return 1;
    case DType::f16:
    case DType::bf16:
      return 2;
    case DType::f32:
    case DType::s32:
      return 4;
    case DType::f64:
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

namespace detail {

/// Every operation, as the arguments of a template. The list grows, so it is not for callers.
template <template <class...> class Template>
using WithOperations =
    Template<Conv2d, Gemm, Local2d, Local2dBackwardData, Local2dBackwardWeights, Transpose>;

}  // namespace detail

}  // namespace shapejit
