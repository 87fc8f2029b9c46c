// Each of these is arithmetic on plain numbers. A product of dequantized tensors then looks past
// them, to multiply in 8 bits.
#include <cmath>

#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

/// A scale or a zero point, so that it broadcasts against x.
Tensor along_axis(const Visit& v, std::size_t position, Type type) {
  if (!v.node.has_input(position)) return known_tensor(type, {}, {0});
  if (count_of(v[position].shape) == 1) return v.out.reshaped(v[position], {});
  const std::size_t axis = checked_axis(v.node.integer("axis", 1), v[0].rank());
  Tensor spread = v.out.reshaped(v[position], shape_along(v[0].shape, axis));
  if (v[position].is_known()) spread.known = std::make_shared<const Numbers>(v[position].numbers());
  return spread;
}

bool is_all(const Tensor& x, Number number) {
  return x.is_known() && std::ranges::count(x.numbers(), number) == count_of(x.shape);
}

/// A GPU's own may be off by two units, which would round a tie the wrong way.
std::string exact_quotient(std::string_view dividend, std::string_view divisor, const Writer& out) {
  std::string rough = fmt::format("({} / {})", dividend, divisor);
  if (!out.is_for_cuda) return rough;
  return fmt::format("where(abs({0}) < inf, {0} + ({0} * -{2} + {1}) / {2}, {0})", rough, dividend,
                     divisor);
}

Tensor quantized(Type type, const Tensor& x, const Tensor& scale, const Tensor& zero, Writer& out) {
  const std::string steps = exact_quotient("{0}", "{1}", out);
  if (is_all(zero, 0)) return out.computed(type, {steps}, {x, scale});
  // ONNX rounds before it adds the zero point. Near 1.5 * 2^23 every f32 is a whole number.
  return out.computed(type, {steps + " + 12582912 - 12582912 + {2}"}, {x, scale, zero});
}

Tensors quantize(const Visit& v) {
  const Type type = v.node.outputs[0]->type;
  const Tensor scale = along_axis(v, 1, Type::f32);
  return {quantized(type, v[0], scale, along_axis(v, 2, type), v.out)};
}

Tensors dequantize(const Visit& v) {
  const Tensor::Quantized from{v[0], along_axis(v, 1, Type::f32), along_axis(v, 2, v[0].type)};
  const auto on_host = [](std::span<const Number> x) { return (x[0] - x[2]) * x[1]; };
  Tensor y = v.out.computed(v.node.outputs[0]->type, {"({0} - {2}) * {1}", on_host},
                            {from.values, from.scale, from.zero});
  y.quantized = std::make_shared<const Tensor::Quantized>(from);
  return {y};
}

void check_blocks(const Node& node) {
  leave_unless(node.integer("block_size", 0) == 0, "it has a scale for each block");
}

void check_quantize(const Node& node) {
  check_blocks(node);
  leave_unless(node.input(0).type == Type::f32 && node.input(1).type == Type::f32 &&
                   has_8_bits(node.outputs[0]->type) && node.integer("precision", 0) <= 1,
               "it is not from f32 to 8 bits");
}

Tensors quantize_dynamically(const Visit& v) {
  const auto greatest = [&](const Tensor& x) {
    return v.out.reshaped(v.out.reduced(x, axes_between(0, x.rank()), "max"), {});
  };
  const Tensor above = greatest(v[0]);
  const Tensor below = greatest(v.out.computed(Type::f32, {"-{0}"}, {v[0]}));
  const Tensor range = v.out.computed(Type::f32, {"max({0}, 0) + max({1}, 0)"}, {above, below});
  const Tensor scale = v.out.computed(
      Type::f32, {fmt::format("where({{0}} == 0, 1, {})", exact_quotient("{0}", "255", v.out))},
      {range});
  const Tensor zero =
      v.out.computed(Type::u8, {exact_quotient("max({0}, 0)", "{1}", v.out)}, {below, scale});
  return {quantized(Type::u8, v[0], scale, zero, v.out), scale, zero};
}

Tensor as_signed(const Tensor& w, Writer& out) {
  return w.type == Type::s8 ? w : out.computed(Type::s8, {"{0} - 128"}, {w});
}

/// Its result is of s32 to ONNX, and of f32 in the graph.
Tensors matmul_of_integers(const Visit& v) {
  Writer& out = v.out;
  const Tensor& x = v[0];
  const auto [terms, columns] = std::pair(v[1].shape[0], v[1].shape[1]);
  require<InvalidArgument>(x.rank() > 0 && x.shape.back() == terms, "",
                           "{} cannot be multiplied by {}", text_of(x.shape), text_of(v[1].shape));
  const Tensor w = as_signed(v[1], out);
  const auto sums_of = [&](const Tensor& factor, std::size_t axis) {
    return out.reduced(out.computed(Type::f32, {"{0}"}, {factor}), {static_cast<int64_t>(axis)},
                       "sum");
  };
  Shape shape = x.shape;
  shape.back() = columns;
  const Tensor sums = out.reshaped(sums_of(w, 0), {columns});
  std::string fields = "x=" + out.name_of(x);
  fields += " w=" + out.name_of(out.permuted(w, {1, 0}));
  fields += " w_scale=" + out.name_of(out.computed(Type::f32, {"{0} * 0 + 1"}, {sums}));
  const auto zero_of = [&](std::size_t position) {
    return v.node.has_input(position) ? v[position] : known_tensor(Type::f32, {}, {0});
  };
  const Tensor x_zero = out.reshaped(zero_of(2), {});
  if (x_zero.is_known()) fields += fmt::format(" x_zero={}", x_zero.integers()[0]);
  Tensor y = out.add(Type::f32, shape, "linear", fields);
  if (!x_zero.is_known()) y = out.computed(Type::f32, {"{0} - {1} * {2}"}, {y, x_zero, sums});
  if (const int middle = v[1].type == Type::u8 ? 128 : 0; !is_all(zero_of(3), middle)) {
    y = out.computed(Type::f32,
                     {fmt::format("{{0}} - ({{1}} - {}) * ({{2}} - {} * {{3}})", middle, terms)},
                     {y, zero_of(3), sums_of(x, x.rank() - 1), x_zero});
  }
  y.type = Type::s32;
  return {y};
}

void check_matmul_of_integers(const Node& node) {
  const Value& w = node.input(1);
  const Value& y = *node.outputs[0];
  leave_unless(w.constant && w.shape.size() == 2, "its weights are no constant matrix");
  leave_unless(count_of(w.shape) > 0 && w.shape[0] <= kMostQuantizedTerms,
               "its sums are empty or too long");
  leave_unless((!node.has_input(2) || node.input(2).is_single()) &&
                   (!node.has_input(3) || node.input(3).shape.size() <= 1),
               "it has a zero point for each row");
  leave_unless(!y.is_output && y.readers.size() == 1 && y.readers[0]->op == "Cast" &&
                   y.readers[0]->outputs[0]->type == Type::f32,
               "its sums are needed as integers");
}

}  // namespace

bool is_fixed_weight(const Value& value) {
  if (value.constant) return true;
  const Node* maker = value.producer;
  const auto is_constant = [](const Value* input) { return input == nullptr || input->constant; };
  return maker != nullptr && maker->op == "DequantizeLinear" && value.readers.size() == 1 &&
         !value.is_output && !maker->has_provider && maker->input(1).type == value.type &&
         has_8_bits(maker->input(0).type) && maker->integer("block_size", 0) == 0 &&
         std::ranges::all_of(maker->inputs, is_constant);
}

std::optional<IntegerFactors> IntegerFactors::of(const Tensor& x, const Tensor& w,
                                                 std::size_t filter_axis, Writer& out) {
  if (!x.quantized || !w.quantized || x.type != Type::f32 || w.is_empty()) return std::nullopt;
  const Tensor::Quantized& left = *x.quantized;
  const Tensor::Quantized& right = *w.quantized;
  const int64_t filters = w.shape[filter_axis];
  const bool is_by_filter = right.scale.rank() == 0 || right.scale.rank() == w.rank() - filter_axis;
  if (!has_8_bits(left.values.type) || !has_8_bits(right.values.type) || !left.scale.is_known() ||
      !left.zero.is_known() || left.scale.rank() + left.zero.rank() > 0 ||
      !right.scale.is_known() || !is_by_filter ||
      !is_all(right.zero, right.values.type == Type::u8 ? 128 : 0) ||
      count_of(w.shape) / filters > kMostQuantizedTerms)
    return std::nullopt;
  Numbers scales = right.scale.numbers();
  scales.resize(filters, scales[0]);
  for (Number& scale : scales) scale *= left.scale.numbers()[0];
  return IntegerFactors{
      left.values, as_signed(right.values, out),
      fmt::format("w_scale={} x_zero={}", out.name_of(known_tensor(Type::f32, {filters}, scales)),
                  left.zero.integers()[0])};
}

Operators quantizing_operators() {
  using enum Operator::Takes;
  using enum Operator::Work;
  return {{"QuantizeLinear",
           quantize,
           "axis block_size output_dtype precision saturate",
           any_data,
           light,
           {},
           check_quantize},
          {"DequantizeLinear",
           dequantize,
           "axis block_size output_dtype",
           any_data,
           also_on_host,
           {},
           check_blocks},
          {"DynamicQuantizeLinear", quantize_dynamically, "", any_data, light, {}, {}, 3},
          {"MatMulInteger", matmul_of_integers, "", checked, heavy, {}, check_matmul_of_integers}};
}

}  // namespace shapejit::onnx
