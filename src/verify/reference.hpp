// What each operation means, as plain f64 loops that share no code with the planners or kernels.
#pragma once

#include <functional>

#include "shapejit/problem.hpp"
#include "src/verify/tensor.hpp"

namespace shapejit::verify {

struct Inputs {
  Tensor x, w, bias, residual;
  Tensor y;  ///< Before the call.
};

/// One output, with the two scales that its rounding error is measured against.
struct Expected {
  double value = 0;
  double terms = 0;        ///< The sum of its terms' magnitudes.
  double filter_norm = 0;  ///< The Euclidean norm of its filter.
};

struct Reference {
  DType dtype;
  int64_t alignment = 0;  ///< 0 if the problem does not say.
  Shape x, w = Shape::none(), y;
  int64_t bias_count = 0;
  bool residual = false;
  bool reads_y = false;
  bool matrices = false;  ///< The operands are called a, b and c.
  bool packs = false;
  int64_t terms_per_output = 1;

  /// Arithmetic: the output at these coordinates and this offset of y.
  std::function<Expected(const Inputs&, const Coordinates&, int64_t)> compute{};
  /// A transpose: the offset in x of the output at these coordinates.
  std::function<int64_t(const Coordinates&)> source{};
};

Reference reference_of(const Problem& problem);

}  // namespace shapejit::verify
