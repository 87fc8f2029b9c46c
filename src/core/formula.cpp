#include "src/core/formula.hpp"

#include <fmt/format.h>

#include <algorithm>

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

std::vector<Axis> axes_of(const Nchw& strides, const EpilogueOutput& output) {
  std::vector<Axis> axes;
  for (const auto axis : output.axes) axes.push_back({output.images.extents.*axis, strides.*axis});
  return axes;
}

Nchw strides_in(std::string_view shape, const EpilogueOutput& output) {
  const auto [n, c, h, w] = output.images.extents;
  if (shape == "scalar") return {};
  if (shape == "channel") return {.c = 1};
  if (shape == "image_channel") return {.n = c, .c = 1};
  if (shape == "row") return {.n = h * w, .h = w, .w = 1};
  if (shape == "tensor") return output.images.strides;
  require(shape.find_first_of("-0123456789") == 0, kField,
          "expected one of {}, or strides, got {}{}", fmt::join(kShapes, " "), in_quotes(shape),
          suggestion(shape, kShapes));
  std::vector<int64_t> listed;
  read_value({std::string(kField), std::string(shape)}, listed);
  require(listed.size() == output.axes.size(), kField,
          "expected a stride for each of the output's {} axes, got {}", output.axes.size(),
          in_quotes(shape));
  Nchw strides;
  for (std::size_t i = 0; i < listed.size(); ++i) strides.*output.axes[i] = listed[i];
  check_input_view(kField, axes_of(strides, output));
  return strides;
}

Broadcast placed(std::string_view shape, const EpilogueOutput& output) {
  const Images& images = output.images;
  const auto moving = [&](Nchw strides) {
    for (const auto axis : {&Nchw::n, &Nchw::c, &Nchw::h, &Nchw::w}) {
      if (images.extents.*axis <= 1) strides.*axis = 0;
    }
    return strides;
  };
  if (shape == "tensor" && images.block > 1) return {{}, {}, images.strides, images.block, true};
  const Nchw strides = moving(strides_in(shape, output));
  return {
      {}, {}, strides, 1, images.block == 1 && to_text(strides) == to_text(moving(images.strides))};
}

std::string normal_shape(const Broadcast& operand, const EpilogueOutput& output) {
  for (const std::string_view shape : kShapes) {
    const Broadcast named = placed(shape, output);
    if (named.block == operand.block && to_text(named.strides) == to_text(operand.strides))
      return std::string(shape);
  }
  std::vector<int64_t> strides;
  for (const auto axis : output.axes) strides.push_back(operand.strides.*axis);
  return fmt::format("{}", fmt::join(strides, "x"));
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

Formula::Formula(std::string_view expression_text, std::string_view operands_text,
                 const EpilogueOutput& output, DType dtype)
    : expression(Expression::parse(expression_text)),
      text(without_blanks(expression_text)),
      declarations(without_blanks(operands_text)) {
  const DType usual = is_quantized(dtype) ? DType::f32 : dtype;
  const std::vector<std::string_view> names(expression.operands.begin(), expression.operands.end());
  for (const std::string_view declaration : split(declarations, ",")) {
    if (declarations.empty()) break;
    const Broadcast operand = declared(declaration, output, usual);
    require(std::ranges::count(names, operand.name) > 0, kField,
            "{} is not an operand of the epilogue{}", in_quotes(operand.name),
            suggestion(operand.name, names));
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
