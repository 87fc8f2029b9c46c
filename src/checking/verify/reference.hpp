// What each operation means, as plain f64 loops that share no code with the planners or kernels.
#pragma once

#include <functional>

#include "shapejit/kernel.hpp"
#include "src/checking/verify/tensor.hpp"

namespace shapejit::verify {

struct Inputs {
  Tensor x, w, bias, residual;
  Tensor y;  ///< Before the call.
  Tensor w_scale;
  Quantization quantization;  ///< Without its pointer.
};

/// One output, with the two scales that its rounding error is measured against.
struct Expected {
  double value = 0;
  double lost = 0;         ///< To rounding, by the sum so far.
  double terms = 0;        ///< The sum of its terms' magnitudes.
  double filter_norm = 0;  ///< The Euclidean norm of its filter.
  /// For an integer output: how far from `value`, which is not yet rounded, an f32 evaluation may
  /// be.
  double slack = 0;
};

struct Reference {
  bool is_quantized() const { return compute && size_of(dtype) == 1; }

  DType dtype;
  DType out_dtype = dtype;
  int64_t alignment = 0;  ///< 0 if the problem does not say.
  Shape x, w = Shape::none(), y;
  int64_t channels = 0;  ///< Or columns, of y.
  bool bias = false;
  bool residual = false;
  bool reads_y = false;
  bool matrices = false;  ///< The operands are called a, b and c.
  bool packs_x = false, packs_w = false;
  bool tf32 = false;
  int64_t terms_per_output = 1;

  /// Arithmetic: the output at these coordinates and this offset of y.
  std::function<Expected(const Inputs&, const Coordinates&, int64_t)> compute{};
  /// A transpose: the offset in x of the output at these coordinates.
  std::function<int64_t(const Coordinates&)> source{};
};

Reference reference_of(const Problem& problem);

}  // namespace shapejit::verify
