#pragma once

#include "src/core/call.hpp"
#include "src/core/formula.hpp"

namespace shapejit::linear {

/// Blocks of e4m3 weights that share a scale have so many rows.
constexpr int64_t kScaleBlock = 128;

/// For the name of a packed format. Each half is padded to whole panels, of at most 32 columns. If
/// that adds none, the weights are packed as they would be without a gate.
inline std::string packed_shape(int64_t matrices, int64_t halves, int64_t n, int64_t k) {
  return n % 32 == 0 ? shape_text({matrices, 1, halves * n, k})
                     : shape_text({matrices, halves, n, k});
}

struct Geometry {
  explicit Geometry(Linear problem, SharedFormula its_formula = {})
      : op(std::move(problem)), formula(std::move(its_formula)) {}

  bool is_low_bit() const { return op.bits != 0; }
  bool is_fp8() const { return op.dtype == DType::e4m3; }
  bool has_scales() const { return is_low_bit() || is_fp8(); }
  DType w_dtype() const { return is_low_bit() ? DType::u8 : op.w_dtype.value_or(op.dtype); }
  DType out_dtype() const { return op.out_dtype.value_or(op.dtype); }

  /// The gate's weights are one half of a matrix.
  int64_t halves() const { return op.gate != Activation::none ? 2 : 1; }
  int64_t matrices() const { return std::max<int64_t>(op.experts, 1); }
  int64_t groups() const { return op.group != 0 ? ceil_div(op.k, op.group) : 1; }

  std::vector<int64_t> w_shape() const { return for_each_expert(halves() * op.n, op.k); }
  std::vector<int64_t> x_scales_shape() const { return {op.m, groups()}; }
  std::vector<int64_t> w_scales_shape() const {
    return for_each_expert(groups(),
                           ceil_div(halves() * op.n, is_fp8() && op.group != 0 ? kScaleBlock : 1));
  }

  // Each of these throws InvalidProblem for a wrong count of strides.
  std::vector<Axis> x() const { return {{op.m, op.ldx.value_or(op.k)}, {op.k, 1}}; }
  std::vector<Axis> y() const { return {{op.m, op.ldy.value_or(op.n)}, {op.n, 1}}; }
  std::vector<Axis> w() const { return view_axes("w_strides", w_shape(), op.w_strides); }
  std::vector<Axis> x_scales() const {
    return view_axes("x_scales_strides", x_scales_shape(), op.x_scales_strides);
  }
  std::vector<Axis> w_scales() const {
    return view_axes("w_scales_strides", w_scales_shape(), op.w_scales_strides);
  }

  Images y_as_images() const {
    return {{1, op.n, 1, op.m}, Layout::nhwc, Nchw{0, 1, 0, y().front().stride}};
  }

  /// The strides of w or its scales, with one for the experts even if there are none.
  std::array<int64_t, 3> strides_of_experts(const std::vector<Axis>& axes) const {
    return {op.experts > 1 ? axes.front().stride : 0, axes.end()[-2].stride, axes.back().stride};
  }

  // Among a Call's pointers. An operand that is absent has some other's.
  static constexpr std::size_t kXScalesSlot = Call::kInputs + 2;
  std::size_t w_scales_slot() const { return kXScalesSlot + (is_fp8() ? 1 : 0); }
  std::size_t w_zeros_slot() const { return w_scales_slot() + (has_scales() ? 1 : 0); }
  std::size_t offsets_slot() const { return w_zeros_slot() + (op.zeros ? 1 : 0); }

  Linear op;
  SharedFormula formula;

 private:
  std::vector<int64_t> for_each_expert(int64_t rows, int64_t columns) const {
    if (op.experts == 0) return {rows, columns};
    return {op.experts, rows, columns};
  }
};

}  // namespace shapejit::linear
