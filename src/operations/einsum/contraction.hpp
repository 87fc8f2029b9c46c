#pragma once

#include "src/core/machine.hpp"
#include "src/core/plan.hpp"
#include "src/core/tensors.hpp"

namespace shapejit::einsum {

constexpr std::size_t kA = 0, kB = 1, kC = 2;

/// An Einsum with its indices read.
struct Contraction {
  /// Throws InvalidProblem.
  explicit Contraction(Einsum problem);

  Einsum op;
  // Of a, b and c.
  std::array<std::string, 3> letters;
  std::array<std::vector<int64_t>, 3> shapes;
  std::array<std::vector<Axis>, 3> axes;
};

Plans plan_contraction(const Contraction& contraction, const Machine& machine);

}  // namespace shapejit::einsum
