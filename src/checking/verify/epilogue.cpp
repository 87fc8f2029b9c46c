#include "src/checking/verify/epilogue.hpp"

#include <algorithm>
#include <numeric>

#include "src/core/values.hpp"

namespace shapejit::verify {

Tolerance Tolerance::of(DType dtype, std::string_view algorithm) {
  // Tensor cores truncate where they add.
  if (type_of(dtype).is_half()) return {4e-6, 0};
  if (dtype == DType::f64) return {2e-15, 0};
  if (algorithm == "winograd6" || algorithm == "winograd5") return {1e-6, 2e-4};
  if (algorithm == "winograd4" || algorithm == "row_winograd") return {1e-6, 1e-4};
  if (algorithm == "winograd2") return {1e-6, 1e-5};
  return {1e-6, 0};
}

bool is_like_output(const OperandInfo& operand, const std::vector<OperandInfo>& table) {
  const OperandInfo& out = *std::ranges::find(table, Role::output, &OperandInfo::role);
  return operand.shape == out.shape && operand.strides == out.strides;
}

Epilogue::Epilogue(const Problem& problem, const Reference& reference)
    : y_(reference.y),
      dtype_(reference.dtype),
      out_dtype_(reference.out_dtype),
      is_product_(reference.is_product),
      channel_axis_(reference.channel_axis >= 0 ? reference.channel_axis
                                                : static_cast<int>(y_.extents.size()) - 1) {
  if (reference.act != Activation::none)
    activation_ = &meaning_of_function(to_text(reference.act), 1);
  if (problem.epilogue().empty()) return;
  std::vector<std::string> names = {"acc"};
  const std::vector<OperandInfo> table = problem.operands();
  for (const OperandInfo& operand : table) {
    if (operand.role != Role::expression) continue;
    names.push_back(operand.name);
    strides_.push_back(is_like_output(operand, table) ? std::vector<int64_t>() : operand.strides);
  }
  expression_.emplace(problem.epilogue(), names, dtype_);
}

double Epilogue::activate(double value) const {
  const Real argument = value;
  return activation_ != nullptr ? static_cast<double>(activation_->exact(&argument)) : value;
}

std::vector<Interval> Epilogue::values_of_names(const Inputs& in, const Interval& acc,
                                                Coordinates at, int64_t offset) const {
  if (y_.is_images()) at[1] = y_.channel(at);
  std::vector<Interval> values = {acc};
  for (int i = 0; i < std::ssize(strides_); ++i) {
    const std::vector<int64_t>& strides = strides_[i];
    const double value =
        in.of(Role::expression, i)
            .at(strides.empty()
                    ? offset
                    : std::inner_product(strides.begin(), strides.end(), at.begin(), int64_t{0}));
    values.push_back(Interval::around(dtype_ == DType::f64 ? value : static_cast<float>(value), 0));
  }
  return values;
}

Expected Epilogue::rounded(const Inputs& in, double value, double error) const {
  const Type& out = type_of(out_dtype_);
  if (out.is_float()) return {value, error + std::ldexp(std::abs(value), -out.fraction_bits() - 1)};
  const Quantization& q = in.quantization;
  return {std::clamp<double>(value / q.y_scale + q.y_zero, out.least(), out.most()),
          0.5 + error / q.y_scale};
}

Expected Epilogue::operator()(const Inputs& in, Sum sum, const Coordinates& at, int64_t offset,
                              const Tolerance& tolerance) const {
  const Quantization& q = in.quantization;
  const int64_t channel = !is_product_ ? 0 : y_.is_images() ? y_.channel(at) : at[channel_axis_];
  if (!in.bias().is_empty()) sum.add(in.bias().at(channel));
  double residual = in.residual().is_empty() ? 0 : in.residual().at(offset);
  if (out_dtype_ == DType::s32) return {activate(sum.value + residual), 0};
  if (is_product_ && is_quantized(dtype_)) {
    const double exact = q.x_scale * in.w_scale().at(channel) * std::exchange(sum, {}).value;
    sum.add(exact);
  }
  if (is_quantized(out_dtype_) && !in.residual().is_empty())
    residual = q.r_scale * (residual - q.r_zero);

  const auto error_of_sum = [&] {
    return tolerance.of_terms * sum.terms + tolerance.of_filter * sum.filter_norm;
  };
  // The smooth activations are approximated to within this.
  const double least_error = is_quantized(out_dtype_) ? 1e-6 : dtype_ == DType::f64 ? 1e-15 : 2e-7;
  if (!expression_ && !is_product_)
    return rounded(in, sum.value, error_of_sum() + (out_dtype_ == DType::f16 ? 0x1p-25 : 0x1p-124));
  if (!expression_) {
    sum.add(residual);
    return rounded(in, activate(sum.value), error_of_sum() + least_error);
  }

  const Precision& precision = expression_->precision();
  Interval result =
      (*expression_)(values_of_names(in, Interval::around(sum.value, error_of_sum()), at, offset));
  result = meaning_of_function("+", 2)(
      std::array{result, Interval::around(residual, precision.roundoff * std::abs(residual))},
      precision);
  if (activation_ != nullptr) result = (*activation_)(std::array{result}, precision);
  if (result.is_anything()) return {0, std::numeric_limits<double>::infinity()};
  const auto centre = static_cast<double>(result.centre());
  // A quantized output is divided by its scale in f32.
  const Real error = result.radius() * (1 + 0x1p-8L) + 2 * precision.roundoff * std::abs(centre);
  return rounded(in, centre, static_cast<double>(error) + least_error);
}

}  // namespace shapejit::verify
