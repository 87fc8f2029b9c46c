// What an epilogue means: from an exact sum to the outputs that a right kernel may give.
#pragma once

#include <optional>

#include "src/checking/verify/reading.hpp"
#include "src/checking/verify/reference.hpp"

namespace shapejit::verify {

/// A sum may be off by of_terms * Sum::terms + of_filter * Sum::filter_norm. docs/operations.md
/// states these bounds to users.
struct Tolerance {
  /// The bound of a kernel with this Kernel::algorithm().
  static Tolerance of(DType dtype, std::string_view algorithm);

  bool operator==(const Tolerance&) const = default;

  double of_terms;
  double of_filter;
};

struct Expected {
  double value;
  /// Infinite where the expression is not defined, or is too sensitive to its input to tell.
  double bound;
};

class Epilogue {
 public:
  Epilogue(const Problem& problem, const Reference& reference);

  /// For the output at these coordinates and this offset of y.
  Expected operator()(const Inputs& in, Sum sum, const Coordinates& at, int64_t offset,
                      const Tolerance& tolerance) const;

 private:
  double activate(double value) const;
  std::vector<Interval> values_of_names(const Inputs& in, const Interval& acc, Coordinates at,
                                        int64_t offset) const;
  Expected rounded(const Inputs& in, double value, double error) const;

  Shape y_;
  DType dtype_, out_dtype_;
  bool is_product_;
  int channel_axis_;
  const Meaning* activation_ = nullptr;
  std::optional<Reading> expression_;
  /// Of the expression's operands. Empty for one that is laid out like y.
  std::vector<std::vector<int64_t>> strides_;
};

/// `table` is the problem's.
bool is_like_output(const OperandInfo& operand, const std::vector<OperandInfo>& table);

}  // namespace shapejit::verify
