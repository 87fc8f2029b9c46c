#include "src/checking/verify/evaluation.hpp"

#include "src/checking/verify/reading.hpp"
#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {

Array::Array(const Extents& extents, const Element& element, int64_t work_per_element)
    : shape(Shape::dense(extents)), values(shape, DType::f64) {
  shape.for_each(work_per_element, [&](const Coordinates& at, int64_t offset, int64_t /*index*/) {
    values.write_truncated(offset, element(at, offset));
  });
}

Array Array::of(const Tensor& tensor, const Shape& view, int64_t first) {
  return {view.extents, [&](const Coordinates& at, int64_t /*offset*/) {
            return tensor.at(first + offset_in(view, at));
          }};
}

double Array::largest() const {
  double most = 0;
  for (int64_t i = 0, count = shape.count(); i < count; ++i)
    most = std::max(most, std::abs(values.at(i)));
  return most;
}

Array Array::permuted(const Extents& axes) const {
  Shape view;
  for (const int64_t axis : axes) {
    view.extents.push_back(shape.extents[axis]);
    view.strides.push_back(shape.strides[axis]);
  }
  return of(values, view);
}

Array Array::reshaped(Extents extents) const {
  std::ranges::replace(extents, -1, shape.count() / -Shape{extents}.count());
  return of(values, Shape::dense(extents));
}

Array Array::sliced(int64_t axis, int64_t start, int64_t step) const {
  Shape view = shape;
  view.extents[axis] = (shape.extents[axis] - start + step - 1) / step;
  view.strides[axis] *= step;
  return of(values, view, start * shape.strides[axis]);
}

Array Array::expanded(const Extents& extents) const {
  Shape view{extents, Extents(extents.size())};
  const std::size_t missing = extents.size() - shape.extents.size();
  for (std::size_t axis = 0; axis < shape.extents.size(); ++axis) {
    if (shape.extents[axis] > 1) view.strides[missing + axis] = shape.strides[axis];
  }
  return of(values, view);
}

Array Array::followed_by(const Array& next, int64_t axis) const {
  Extents whole = extents();
  whole[axis] += next.extents()[axis];
  return {whole, [&](Coordinates at, int64_t /*offset*/) {
            if (at[axis] < extents()[axis]) return values.at(offset_in(shape, at));
            at[axis] -= extents()[axis];
            return next.values.at(offset_in(next.shape, at));
          }};
}

double Evaluation::with_error(double value, double scale, int64_t offset) const {
  const bool is_upward = scramble(scramble(arrays_.size()) + offset) % 2 == 0;
  return value + (is_upward ? roundoff_ : -roundoff_) * scale;
}

Array Evaluation::result_of(const Problem& problem, const std::vector<Array>& inputs) const {
  const Reference reference = reference_of(problem);
  Inputs operands;
  for (const Array& input : inputs) operands.add(Role::input, input.values);
  const double spread = std::sqrt(static_cast<double>(reference.terms_per_output));
  const auto element = [&](const Coordinates& at, int64_t offset) {
    const Sum sum = reference.compute(operands, at, offset);
    // Only a product's `terms` are plain magnitudes.
    const double of_terms = reference.is_product ? sum.terms / spread : 0;
    return with_error(sum.value, std::abs(sum.value) + of_terms, offset);
  };
  const std::vector<OperandInfo> table = problem.operands();
  return Array(reference.y.extents, element, reference.terms_per_output)
      .reshaped(std::ranges::find(table, Role::output, &OperandInfo::role)->shape);
}

Array Evaluation::result_of(const std::string& expression,
                            const std::map<std::string, Array>& operands) const {
  Extents extents;
  for (const auto& [name, array] : operands) {
    const Extents& own = array.extents();
    if (own.size() > extents.size())
      extents.insert(extents.begin(), own.size() - extents.size(), 1);
    const std::span matching = std::span(extents).last(own.size());
    std::ranges::transform(own, matching, matching.begin(), std::ranges::max);
  }
  std::vector<std::string> names;
  std::vector<Array> arrays;
  for (const auto& [name, array] : operands) {
    names.push_back(name);
    arrays.push_back(array.expanded(extents));
  }
  const Reading reading(expression, names, DType::f64);
  return {extents,
          [&](const Coordinates& /*at*/, int64_t offset) {
            std::vector<Interval> arguments;
            arguments.reserve(arrays.size());
            for (const Array& array : arrays)
              arguments.push_back(Interval::around(array.values.at(offset), 0));
            const auto value = static_cast<double>(reading(arguments).centre());
            return with_error(value, std::abs(value), offset);
          },
          32 * std::ssize(expression)};
}

}  // namespace shapejit::verify
