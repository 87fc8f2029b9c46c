// What each operation means, as plain f64 loops that share no code with the planners or kernels.
#pragma once

#include <cmath>
#include <functional>
#include <map>

#include "shapejit/kernel.hpp"
#include "src/checking/verify/by_operand.hpp"
#include "src/checking/verify/tensor.hpp"
#include "src/core/types.hpp"

namespace shapejit::verify {

/// The operands as they are before the call.
struct Inputs : ByOperand<Tensor> {
  Quantization quantization;  ///< Without its pointer.
};

/// One output before its epilogue, with the two scales that its rounding error is measured against.
struct Sum {
  /// Kahan's summation, since a plain f64 sum is less accurate than an f64 kernel must be.
  void add(double term) {
    const double corrected = term + lost;
    const double grown = value + corrected;
    lost = (value - grown) + corrected;
    value = grown;
    terms += std::abs(term);
  }

  double value = 0;
  double lost = 0;         ///< To rounding, by the sum so far.
  double terms = 0;        ///< The sum of its terms' magnitudes.
  double filter_norm = 0;  ///< The Euclidean norm of its filter.
};

struct Reference {
  const Shape& x() const { return inputs[0]; }
  const Shape& w() const { return inputs[1]; }
  bool is_quantized() const { return compute && is_product && shapejit::is_quantized(dtype); }

  std::vector<Shape> inputs;  ///< In the order of the table of operands.
  Shape y;
  int64_t terms_per_output = 1;
  /// Arithmetic: the sum at these coordinates and this offset of y.
  std::function<Sum(const Inputs&, const Coordinates&, int64_t)> compute{};
  /// A transpose: the offset in x of the output at these coordinates.
  std::function<int64_t(const Coordinates&)> source{};
  /// If not, its arithmetic is f32 whatever its type, and an 8-bit integer is a plain number.
  bool is_product = true;
  /// Of a product whose y is not images; -1 is the last axis.
  int channel_axis = -1;
  /// So many neighbouring outputs cost hardly more than one of them.
  int64_t outputs_together = 1;
  /// By their rows: the inputs that cannot have just any values, such as indices and masks.
  std::map<std::size_t, Draw> drawn_inputs{};
  /// If not 0, it replaces Tolerance::of_terms on a GPU.
  double gpu_tolerance = 0;

  // reference_of() fills in the rest.
  DType dtype{}, out_dtype{};
  int64_t alignment = 0;  ///< 0 if the problem does not say.
  Activation act = Activation::none;
  bool tf32 = false;
};

/// Each operation's file in references/ specializes it.
template <class Op>
Reference meaning_of(const Op& op);

Reference reference_of(const Problem& problem);

}  // namespace shapejit::verify
