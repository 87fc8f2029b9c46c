#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {
namespace {

struct Statistics {
  double centre, divisor;
};

Statistics statistics_of(std::vector<double> terms, const Normalize& op) {
  const auto count = static_cast<double>(terms.size());
  const bool is_softmax = op.kind == Normalization::softmax;
  const double centre =
      op.kind == Normalization::rms
          ? 0
          : reduced(terms, is_softmax ? Reduction::max : Reduction::mean, count).value;
  for (double& term : terms)
    term = is_softmax ? std::exp(term - centre) : (term - centre) * (term - centre);
  const double sum = reduced(terms, Reduction::sum, 1).value;
  return {centre, is_softmax ? sum : std::sqrt(sum / count + op.eps)};
}

Sum normalized(double term, const Statistics& row, Normalization kind) {
  const double distance = term - row.centre;
  if (kind == Normalization::softmax) {
    const double value = std::exp(distance) / row.divisor;
    return {.value = value, .terms = value * (2 - distance / 4)};
  }
  const double value = distance / row.divisor;
  return {.value = value, .terms = std::abs(value) + (kind == Normalization::layer ? 1 : 0)};
}

}  // namespace

template <>
Reference meaning_of(const Normalize& op) {
  const Shape x = view_shape(op.shape, op.x_strides);
  Shape row = row_shape(x, op.axes);
  if (op.groups > 1) row.extents[1] /= op.groups;
  const auto compute = [=, memo = RowMemo<Statistics>()](const Inputs& in, const Coordinates& at,
                                                         int64_t /*offset*/) {
    Coordinates first = at;
    for (std::size_t axis = 0; axis < row.extents.size(); ++axis)
      first[axis] -= at[axis] % row.extents[axis];
    const int64_t start = offset_in(x, first);
    return normalized(
        in.x().at(offset_in(x, at)),
        memo.get(start, [&] { return statistics_of(terms_of(in.x(), row, start), op); }), op.kind);
  };
  // Each output's share of its row's work.
  constexpr int64_t kWork = 32;
  return {.inputs = {x},
          .y = view_shape(op.shape, op.y_strides),
          .terms_per_output = kWork,
          .compute = compute,
          .is_product = false};
}

}  // namespace shapejit::verify
