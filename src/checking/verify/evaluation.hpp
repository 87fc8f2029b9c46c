// A graph's values in f64, from the references of its operations. It shares nothing with src/graph.
#pragma once

#include <map>
#include <string>

#include "src/checking/verify/reference.hpp"

namespace shapejit::verify {

using Extents = std::vector<int64_t>;

/// Dense, and of f64.
struct Array {
  using Element = std::function<double(const Coordinates& at, int64_t offset)>;

  Array(const Extents& extents, const Element& element, int64_t work_per_element = 1);

  /// Of a view's elements, which start at `first`.
  static Array of(const Tensor& tensor, const Shape& view, int64_t first = 0);

  const Extents& extents() const { return shape.extents; }
  double largest() const;

  Array permuted(const Extents& axes) const;
  /// One extent may be -1.
  Array reshaped(Extents extents) const;
  Array sliced(int64_t axis, int64_t start, int64_t step) const;
  Array expanded(const Extents& extents) const;
  Array followed_by(const Array& next, int64_t axis) const;

  Shape shape;
  Tensor values;
};

/// Rounding errors grow from node to node in ways that no simple bound follows. So a graph is
/// evaluated twice, once with random errors of a kernel's size, and the difference tells how far a
/// right result may be off.
class Evaluation {
 public:
  /// `roundoff` is the relative size of those errors.
  explicit Evaluation(double roundoff) : roundoff_(roundoff) {}

  const Array& operator[](const std::string& name) const { return arrays_.at(name); }
  void define(const std::string& name, Array array) { arrays_.emplace(name, std::move(array)); }

  /// The problem's operands are dense, and it has no epilogue.
  Array result_of(const Problem& problem, const std::vector<Array>& inputs) const;
  /// `expression` has no blanks. The operands broadcast.
  Array result_of(const std::string& expression,
                  const std::map<std::string, Array>& operands) const;

 private:
  double with_error(double value, double scale, int64_t offset) const;

  double roundoff_;
  std::map<std::string, Array> arrays_;
};

}  // namespace shapejit::verify
