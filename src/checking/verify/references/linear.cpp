#include <algorithm>

#include "src/checking/verify/meanings.hpp"
#include "src/checking/verify/references/tensors.hpp"
#include "src/core/values.hpp"

namespace shapejit::verify {
namespace {

class Layer {
 public:
  explicit Layer(const Linear& op) : op_(op) {
    const int64_t rows = op.gate == Activation::none ? op.n : 2 * op.n;
    const int64_t groups = op.group == 0 ? 1 : (op.k + op.group - 1) / op.group;
    const auto of_experts = [&](std::vector<int64_t> extents, std::vector<int64_t> strides) {
      extents.insert(extents.begin(), std::max<int64_t>(op.experts, 1));
      if (op.experts == 0 && !strides.empty()) strides.insert(strides.begin(), 0);
      return view_shape(extents, strides);
    };
    const auto add = [&](const Shape& shape) {
      inputs.push_back(shape);
      return inputs.size() - 1;
    };
    add({{op.m, op.k}, {op.ldx.value_or(op.k), 1}});
    add(of_experts({rows, op.k}, op.w_strides));
    if (is_fp8()) x_scales = add(view_shape({op.m, groups}, op.x_scales_strides));
    if (is_fp8() || op.bits != 0)
      w_scales = add(
          of_experts({groups, (rows + scaled_rows() - 1) / scaled_rows()}, op.w_scales_strides));
    if (op.zeros) zeros_ = add(Shape(inputs[w_scales]));
    if (op.experts > 0) offsets = add(Shape::dense({op.experts}));
  }

  bool is_fp8() const { return op_.dtype == DType::e4m3; }

  Sum operator()(const Inputs& in, const Coordinates& at, int64_t /*offset*/) const {
    int64_t expert = 0;
    while (expert < op_.experts && in[offsets].at(expert) <= static_cast<double>(at[0])) ++expert;
    if (expert > 0 && expert == op_.experts) return {};
    const Sum first = product(in, expert, at[0], at[1]);
    if (op_.gate == Activation::none) return first;
    const Sum second = product(in, expert, at[0], op_.n + at[1]);
    const Real argument = first.value;
    const auto opening =
        static_cast<double>(meaning_of_function(to_text(op_.gate), 1).exact(&argument));
    // No activation is steeper. The 1 stands for the error of its approximation.
    constexpr double kSteepest = 1.5;
    return {.value = opening * second.value,
            .terms = (kSteepest * first.terms + 1) * (std::abs(second.value) + second.terms / 256) +
                     std::abs(opening) * second.terms};
  }

  std::vector<Shape> inputs;
  /// Rows of the table of operands, or 0.
  std::size_t x_scales = 0, w_scales = 0, offsets = 0;

 private:
  int64_t scaled_rows() const { return is_fp8() && op_.group != 0 ? 128 : 1; }

  Sum product(const Inputs& in, int64_t expert, int64_t token, int64_t row) const {
    const auto element = [&](std::size_t input, int64_t first, int64_t second, int64_t third = 0) {
      const std::vector<int64_t>& strides = inputs[input].strides;
      return in[input].at(first * strides[0] + second * strides[1] + third * strides.back());
    };
    const auto low_bits = [&](double byte) { return static_cast<int>(byte) % (1 << op_.bits); };
    Sum sum;
    for (int64_t i = 0; i < op_.k; ++i) {
      const int64_t group = op_.group == 0 ? 0 : i / op_.group;
      double weight = element(1, expert, row, i);
      if (op_.bits != 0) {
        weight = low_bits(weight) - (zeros_ != 0 ? low_bits(element(zeros_, expert, group, row))
                                                 : 1 << (op_.bits - 1));
      }
      if (w_scales != 0) weight *= element(w_scales, expert, group, row / scaled_rows());
      if (x_scales != 0) weight *= element(x_scales, token, group);
      sum.add(element(0, token, i) * weight);
    }
    return sum;
  }

  Linear op_;
  std::size_t zeros_ = 0;
};

}  // namespace

template <>
Reference meaning_of(const Linear& op) {
  const Layer layer(op);
  Reference reference{
      .inputs = layer.inputs,
      .y = {{op.m, op.n}, {op.ldy.value_or(op.n), 1}},
      .terms_per_output = op.gate == Activation::none ? op.k : 2 * op.k,
      .compute = layer,
      .gpu_tolerance = layer.is_fp8() ? 0x1p-8 : 4e-6 + 0x1p-27 * static_cast<double>(op.k)};
  if (op.bits != 0) {
    // A GPU may round each weight to x's type. With these scales that loses nothing, so the bound
    // can be as tight as for plain weights.
    const int spare_bits = type_of(op.dtype).fraction_bits() + 1 - static_cast<int>(op.bits);
    reference.drawn_inputs[layer.w_scales] = [=](std::uint64_t bits, int64_t /*offset*/) {
      const auto digits = static_cast<double>(bits % (1U << spare_bits) + 1);
      return std::ldexp(bits >> 63 != 0 ? -digits : digits,
                        -spare_bits - static_cast<int>(op.bits + (bits >> 32) % 3));
    };
  }
  if (op.experts > 0) {
    // Some experts get nothing, some offsets are out of order, and the last may miss m either way.
    reference.drawn_inputs[layer.offsets] = [=](std::uint64_t bits, int64_t expert) {
      const double share =
          static_cast<double>(expert + 1) + static_cast<double>(bits % 9) / 6 - 0.6;
      return std::min(share * static_cast<double>(op.m) / static_cast<double>(op.experts),
                      0x1p31 - 1);
    };
  }
  return reference;
}

}  // namespace shapejit::verify
