#include "src/core/formula.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace shapejit {
namespace {

constexpr std::string_view kField = "operands";

/// In the order that the normal form prefers them.
constexpr std::string_view kShapes[] = {"scalar", "channel", "image_channel", "row", "tensor"};

std::string without_blanks(std::string_view text) {
  std::string kept = lower_case(text);
  std::erase_if(kept,
                [](char letter) { return letter == ' ' || (letter >= '\t' && letter <= '\r'); });
  return kept;
}

/// Of an operand that is dense along the axes that it has.
template <class Has>
std::vector<int64_t> dense_along(const EpilogueOutput& output, const Has& has) {
  std::vector<int64_t> strides(output.axes.size());
  int64_t span = 1;
  for (std::size_t axis = strides.size(); axis-- > 0;) {
    if (has(axis)) strides[axis] = std::exchange(span, span * output.axes[axis].extent);
  }
  return strides;
}

std::vector<int64_t> strides_in(std::string_view shape, const EpilogueOutput& output) {
  const std::size_t channel = output.channel_axis;
  if (shape == "scalar") return std::vector<int64_t>(output.axes.size());
  if (shape == "channel") return dense_along(output, [&](auto axis) { return axis == channel; });
  if (shape == "image_channel")
    return dense_along(output, [&](auto axis) { return axis == 0 || axis == channel; });
  if (shape == "row") return dense_along(output, [&](auto axis) { return axis != channel; });
  if (shape == "tensor") return strides_of(output.axes);
  if (shape.find_first_of("-0123456789") != 0) {
    throw InvalidProblem(
        kField, fmt::format("expected one of {}, or strides, got {}{}", fmt::join(kShapes, " "),
                            in_quotes(shape), suggestion(shape, kShapes)));
  }
  std::vector<int64_t> listed;
  read_value({std::string(kField), std::string(shape)}, listed);
  require(listed.size() == output.axes.size(), kField,
          "expected a stride for each of the output's {} axes, got {}", output.axes.size(),
          in_quotes(shape));
  check_input_view(kField, with_strides(output.axes, listed));
  return listed;
}

Broadcast placed(std::string_view shape, const EpilogueOutput& output) {
  const auto moving = [&](std::vector<int64_t> strides) {
    for (std::size_t axis = 0; axis < strides.size(); ++axis) {
      if (output.axes[axis].extent <= 1) strides[axis] = 0;
    }
    return strides;
  };
  Broadcast operand{{}, {}, strides_in(shape, output), {}, shape == "tensor" ? output.block : 1};
  if (operand.block == 1) operand.by_axis = moving(operand.by_axis);
  operand.is_like_output =
      operand.block > 1 ||
      (output.block == 1 && operand.by_axis == moving(strides_of(output.axes)));
  for (std::size_t axis = 0; axis < output.order.size(); ++axis)
    operand.strides.*output.order[axis] = operand.by_axis[axis];
  return operand;
}

std::string normal_shape(const Broadcast& operand, const EpilogueOutput& output) {
  for (const std::string_view shape : kShapes) {
    const Broadcast named = placed(shape, output);
    if (named.block == operand.block && named.by_axis == operand.by_axis) return std::string(shape);
  }
  return fmt::format("{}", fmt::join(operand.by_axis, "x"));
}

Broadcast declared(std::string_view declaration, const EpilogueOutput& output, DType usual) {
  const std::vector<std::string_view> parts = split(declaration, ":");
  require(parts.size() == 2 || parts.size() == 3, kField,
          "expected name:shape or name:shape:type, as in gamma:channel, got {}",
          in_quotes(declaration));
  Broadcast operand = placed(parts[1], output);
  operand.name = parts[0];
  operand.dtype = usual;
  if (parts.size() == 3) read_value({std::string(kField), std::string(parts[2])}, operand.dtype);
  require(type_of(operand.dtype).is_factor(), kField,
          "{} must be a float or an 8-bit integer, not {}", in_quotes(operand.name),
          to_text(operand.dtype));
  return operand;
}

}  // namespace

EpilogueOutput::EpilogueOutput(const Images& images, Order its_order)
    : channel_axis(std::ranges::find(its_order, &Nchw::c) - its_order.begin()),
      order(std::move(its_order)),
      block(images.block) {
  for (const auto axis : order) axes.push_back({images.extents.*axis, images.strides.*axis});
}

Formula::Formula(std::string_view expression_text, std::string_view operands_text,
                 const EpilogueOutput& output, DType dtype)
    : expression(Expression::parse(expression_text)),
      text(without_blanks(expression_text)),
      declarations(without_blanks(operands_text)) {
  const DType usual = size_of(dtype) == 1 ? DType::f32 : dtype;
  const std::vector<std::string_view> names(expression.operands.begin(), expression.operands.end());
  for (const std::string_view declaration : split(declarations, ",")) {
    if (declarations.empty()) break;
    const Broadcast operand = declared(declaration, output, usual);
    if (std::ranges::count(names, operand.name) == 0) {
      throw InvalidProblem(
          kField, fmt::format("{} is not an operand of the epilogue{}", in_quotes(operand.name),
                              suggestion(operand.name, names)));
    }
    require(std::ranges::count(operands, operand.name, &Broadcast::name) == 0, kField,
            "{} is declared twice; letter case makes no difference", operand.name);
    operands.push_back(operand);
  }
  for (const std::string_view name : names) {
    if (std::ranges::count(operands, name, &Broadcast::name) > 0) continue;
    require(expression::find_function(name, 1) == nullptr, "epilogue",
            "{0} is a function; write {0}(acc)", name);
    throw InvalidProblem(kField, fmt::format("{0} is missing, and the epilogue uses it; in a line, "
                                             "declare it as in {0}:channel or {0}:tensor",
                                             name));
  }
  std::ranges::sort(operands, {}, &Broadcast::name);
  for (const Broadcast& operand : operands) {
    normal_declarations += fmt::format("{}{}:{}", normal_declarations.empty() ? "" : ",",
                                       operand.name, normal_shape(operand, output));
    if (operand.dtype != usual) normal_declarations += fmt::format(":{}", to_text(operand.dtype));
  }
}

}  // namespace shapejit
