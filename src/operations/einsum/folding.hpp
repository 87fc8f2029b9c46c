// From indices with strides to a batch of strided products.
#pragma once

#include <optional>

#include "src/operations/einsum/contraction.hpp"

namespace shapejit::einsum {

struct Index {
  /// Rows are in a and c, columns in b and c, and a batch in all three. Terms are not in c.
  enum class Kind : std::uint8_t { batch, row, column, term };

  Kind kind = Kind::batch;
  int64_t extent = 1;
  std::array<int64_t, 3> strides{};
};

using Indices = std::vector<Index>;

struct Folded {
  Gemm gemm;
  Indices loops;  ///< The product runs once for each of their values.
};

/// With matrices as large as the strides allow; empty if they allow none. Only neighbours in the
/// list are joined. The Gemm has only its extents and strides.
std::optional<Folded> folded(const Indices& indices);

/// Dense copies of c, one after another, whose sum is the result.
struct PartialSums {
  Indices indices;
  int64_t count, elements;
};

/// Leaves only the last run of terms to a product, and makes a batch of the others. Empty if there
/// are no others, or c is not dense.
std::optional<PartialSums> partial_sums_of(const Indices& indices);

}  // namespace shapejit::einsum
