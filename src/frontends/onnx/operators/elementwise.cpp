#include <cmath>

#include "src/frontends/onnx/operators/operator.hpp"

namespace shapejit::onnx {
namespace {

using Arguments = std::span<const Number>;
using Takes = Operator::Takes;
using Work = Operator::Work;

Tensors applied(const Visit& v, const Function& function, const Tensors& operands) {
  return {v.out.computed(v.node.outputs[0]->type, function, operands)};
}

Operator plain(std::string_view name, const Function& function, Takes takes = Takes::floats) {
  const Work work = !function.on_host             ? Work::light
                    : function.expression.empty() ? Work::only_on_host
                                                  : Work::also_on_host;
  return {name, [=](const Visit& v) { return applied(v, function, v.all()); }, "", takes, work};
}

/// One whose expression follows from its attributes.
Operator with(std::string_view name, std::string_view attributes,
              const std::function<std::string(const Node&)>& expression_of) {
  return {name, [=](const Visit& v) { return applied(v, {expression_of(v.node)}, v.all()); },
          attributes};
}

/// One that takes any number of operands, by a function of two.
Operator folded(std::string_view name, const Function& function) {
  Operator row = plain(name, function);
  row.write = [=](const Visit& v) {
    Tensors result = {v[0]};
    for (std::size_t i = 1; i < v.node.inputs.size(); ++i)
      result = applied(v, function, {result[0], v[i]});
    return result;
  };
  return row;
}

/// Integers wrap around, as ONNX Runtime's do.
template <class Arithmetic>
Operator wrapping(std::string_view name, const char* expression, Arithmetic arithmetic) {
  const auto write = [=](const Visit& v) {
    const auto on_host = [&](Arguments x) -> Number {
      if (is_float(v[0].type)) return arithmetic(x[0], x[1]);
      const auto bits = [](Number own) {
        return static_cast<std::uint64_t>(static_cast<int64_t>(own));
      };
      return static_cast<int64_t>(arithmetic(bits(x[0]), bits(x[1])));
    };
    return applied(v, {expression, on_host}, v.all());
  };
  return {name, write, "", Takes::floats, Work::also_on_host};
}

Number divisor_in(const Visit& v, Arguments x) {
  require<InvalidArgument>(x[1] != 0 || is_float(v[0].type), "", "it divides an integer by 0");
  return x[1];
}

Tensors divide(const Visit& v) {
  return applied(v, {"{0} / {1}", [&](Arguments x) { return x[0] / divisor_in(v, x); }}, v.all());
}

Tensors modulo(const Visit& v) {
  const auto on_host = [&](Arguments x) {
    const Number rest = std::fmod(x[0], divisor_in(v, x));
    return v.node.integer("fmod", 0) == 0 && rest * x[1] < 0 ? rest + x[1] : rest;
  };
  return applied(v, {"", on_host}, v.all());
}

/// Empty for a power that is not written so simply.
std::string expression_of_power(const Node& node) {
  static const std::map<Number, std::string> by_exponent = {
      {1, "{0}"},           {2, "{0} * {0}"}, {3, "{0} * {0} * {0}"}, {0.5, "sqrt({0})"},
      {-0.5, "rsqrt({0})"}, {-1, "1 / {0}"},  {-2, "1 / ({0} * {0})"}};
  const Value& exponent = node.input(1);
  if (!exponent.constant || !exponent.is_single()) return {};
  const Number number = decoded(exponent.type, *exponent.constant)[0];
  return !std::isnan(number) && by_exponent.contains(number) ? by_exponent.at(number) : "";
}

Tensors power(const Visit& v) {
  if (v.out.is_on_host)
    return applied(v, {"", [](Arguments x) { return std::pow(x[0], x[1]); }}, v.all());
  const Tensor y = applied(v, {expression_of_power(v.node)}, {v[0]})[0];
  return {v.out.reshaped(y, broadcast(y.shape, v[1].shape))};
}

Tensors clip(const Visit& v) {
  const auto bound = [&](const char* attribute, std::size_t position, float absent) {
    return v.node.has_input(position)
               ? v[position]
               : known_tensor(v[0].type, {}, {v.node.real(attribute, absent)});
  };
  const float largest = v[0].type == Type::f16    ? 0x1.ffcp15F
                        : v[0].type == Type::bf16 ? 0x1.fep127F
                                                  : std::numeric_limits<float>::max();
  const Tensors operands = {v[0], bound("min", 1, -largest), bound("max", 2, largest)};
  const auto is = [&](std::size_t position, const Numbers& numbers) {
    return operands[position].is_known() && operands[position].numbers() == numbers;
  };
  if (is(1, {0}) && is(2, {6})) return applied(v, {"relu6({0})"}, {v[0]});
  return {v.out.reshaped(applied(v, {"min(max({0}, {1}), {2})"}, operands)[0], v[0].shape)};
}

/// No kernel has arithmetic on indices, so this one reads their bytes. A negative number's are
/// inverted first, as their sum would cancel.
Tensor index_as(Type type, const Tensor& x, Writer& out) {
  const int64_t width = bytes_of(x.type);
  const Tensor bytes{.type = Type::u8, .shape = {count_of(x.shape), width}, .source = x.source};
  const std::string sign = fmt::format("({{{}}} > 127)", width - 1);
  Tensors digits;
  std::string magnitude = "0";
  for (int64_t i = 0; i < width; ++i) {
    digits.push_back(out.sliced(bytes, 1, i, 1));
    magnitude = fmt::format("({} * 256 + abs({{{}}} - 255 * {}))", magnitude, width - 1 - i, sign);
  }
  const std::string number = fmt::format("({0} + {1}) * (1 - 2 * {1})", magnitude, sign);
  return out.reshaped(
      out.computed(type, {type == Type::boolean ? number + " != 0" : number}, digits), x.shape);
}

Tensors cast(const Visit& v) {
  const Type to = v.node.outputs[0]->type;
  Tensor x = v[0];
  // The sums of MatMulInteger are floats already.
  if (x.type == Type::s32 && !x.name.empty()) x.type = Type::f32;
  if (x.type == to) return {x};
  if (x.known || (x.is_known() && count_of(x.shape) == 1)) {
    Numbers numbers = x.numbers();
    for (Number& number : numbers) number = converted(to, number);
    return {known_tensor(to, x.shape, numbers)};
  }
  if (is_index(x.type) && !v.out.is_on_host)
    return {x.is_empty() ? Tensor{to, x.shape} : index_as(to, x, v.out)};
  return applied(
      v, {to == Type::boolean ? "{0} != 0" : "{0}", [](Arguments own) { return own[0]; }}, {x});
}

void check_cast(const Node& node) {
  const Type to = node.outputs[0]->type;
  leave_unless(!has_8_bits(to) || node.input(0).type == to, "it would round where ONNX truncates");
}

std::string hard_sigmoid(const Node& node) {
  const double alpha = node.real("alpha", 0.2F);
  const double beta = node.real("beta", 0.5F);
  if (alpha == 1.0F / 6 && beta == 0.5) return "hsigmoid({0})";
  return fmt::format("min(max({{0}} * ({}) + ({}), 0), 1)", alpha, beta);
}

std::string scaled_elu(double alpha, double gamma) {
  return fmt::format("where({{0}} > 0, {{0}} * ({}), elu({{0}}) * ({}))", gamma, alpha * gamma);
}

}  // namespace

Operators elementwise_operators() {
  const auto comparison = [](std::string_view name, std::string_view symbol, auto holds) {
    return plain(name,
                 {fmt::format("{{0}} {} {{1}}", symbol),
                  [=](Arguments x) { return holds(x[0], x[1]) ? 1 : 0; }},
                 Takes::any_data);
  };
  const auto greatest = [](Arguments x) { return std::isnan(x[1]) ? x[1] : std::max(x[0], x[1]); };
  const auto least = [](Arguments x) { return std::isnan(x[1]) ? x[1] : std::min(x[0], x[1]); };
  return {
      wrapping("Add", "{0} + {1}", std::plus()),
      wrapping("Sub", "{0} - {1}", std::minus()),
      wrapping("Mul", "{0} * {1}", std::multiplies()),
      plain("Neg", {"-{0}", [](Arguments x) { return -x[0]; }}),
      plain("Abs", {"abs({0})", [](Arguments x) { return std::abs(x[0]); }}),
      plain("Sqrt", {"sqrt({0})", [](Arguments x) { return std::sqrt(x[0]); }}),
      plain("Reciprocal", {"1 / {0}", [](Arguments x) { return 1 / x[0]; }}),
      plain("Floor", {"", [](Arguments x) { return std::floor(x[0]); }}),
      plain("Ceil", {"", [](Arguments x) { return std::ceil(x[0]); }}),
      {"Div", divide, "", Takes::floats, Work::also_on_host},
      {"Mod", modulo, "fmod", Takes::floats, Work::only_on_host},
      {"Pow",
       power,
       "",
       Takes::checked,
       Work::also_on_host,
       {},
       [](const Node& node) {
         leave_unless(is_float(node.input(0).type) && !expression_of_power(node).empty(),
                      "its exponent is no constant among 1, 2, 3, 0.5, -0.5, -1 and -2");
       }},
      folded("Sum", {"{0} + {1}"}),
      folded("Max", {"max({0}, {1})", greatest}),
      folded("Min", {"min({0}, {1})", least}),
      {"Clip", clip, "min max"},
      {"Cast", cast, "to saturate round_mode", Takes::any_data, Work::also_on_host, {}, check_cast},
      {"CastLike",
       cast,
       "saturate round_mode",
       Takes::any_data,
       Work::also_on_host,
       {},
       check_cast},

      comparison("Equal", "==", std::equal_to()),
      comparison("Less", "<", std::less()),
      comparison("LessOrEqual", "<=", std::less_equal()),
      comparison("Greater", ">", std::greater()),
      comparison("GreaterOrEqual", ">=", std::greater_equal()),
      comparison("Xor", "!=", std::not_equal_to()),
      plain("IsNaN", {"{0} != {0}"}, Takes::any_data),
      plain("Not", {"{0} == 0", [](Arguments x) { return 1 - x[0]; }}, Takes::any_data),
      plain("And", {"min({0}, {1})", least}, Takes::any_data),
      plain("Or", {"max({0}, {1})", greatest}, Takes::any_data),
      plain("Where", {"where({0}, {1}, {2})", [](Arguments x) { return x[x[0] != 0 ? 1 : 2]; }},
            Takes::any_data),

      plain("Exp", {"exp({0})"}),
      plain("Log", {"log({0})"}),
      plain("Tanh", {"tanh({0})"}),
      plain("Erf", {"erf({0})"}),
      plain("Sin", {"sin({0})"}),
      plain("Cos", {"cos({0})"}),
      plain("Relu", {"relu({0})"}),
      plain("Sigmoid", {"sigmoid({0})"}),
      plain("HardSwish", {"hswish({0})"}),
      plain("Softplus", {"softplus({0})"}),
      plain("Softsign", {"{0} / (1 + abs({0}))"}),
      plain("Mish", {"mish({0})"}),
      plain("PRelu", {"leaky_relu({0}, {1})"}),
      with("HardSigmoid", "alpha beta", hard_sigmoid),
      with("LeakyRelu", "alpha",
           [](const Node& node) {
             return fmt::format("leaky_relu({{0}}, {})", node.real("alpha", 0.01F));
           }),
      with("Elu", "alpha", [](const Node& node) { return scaled_elu(node.real("alpha", 1), 1); }),
      with("Selu", "alpha gamma",
           [](const Node& node) {
             return scaled_elu(node.real("alpha", 1.6732632F), node.real("gamma", 1.050701F));
           }),
      with("Swish", "alpha",
           [](const Node& node) {
             return fmt::format("{{0}} * sigmoid({{0}} * ({}))", node.real("alpha", 1));
           }),
      with("Gelu", "approximate", [](const Node& node) {
        return node.text("approximate", "none") == "tanh" ? "gelu_tanh({0})" : "gelu({0})";
      })};
}

}  // namespace shapejit::onnx
