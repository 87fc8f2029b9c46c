#include "templates/expression/functions.hpp"

#include <algorithm>
#include <atomic>
#include <memory>
#include <numbers>

#include "templates/expression/approximations.hpp"

namespace shapejit::expression {
namespace {

using std::numbers::log2e;

/// The sigmoid of x times a factor, which is free.
Value sigmoid(Value x, double factor = 1) {
  return reciprocal(1 + exp2(x * (-factor * log2e)));
}

Value hsigmoid(Value x) {
  return clamp(multiply_add(x, 1.0 / 6, 0.5), 0, 1);
}

Value gelu_tanh(Value x) {
  constexpr double kTwiceRootOf2OverPi = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * sigmoid(x * multiply_add(x * x, 0.044715, 1), kTwiceRootOf2OverPi);
}

/// x tanh(softplus(x)), with one exponential.
Value mish(Value x) {
  const Value e = exp2(min(x, 20) * log2e);
  const Value n = e * (e + 2);
  return x * (n * reciprocal(n + 2));
}

// A new row needs only its meaning in src/checking/verify/meanings.cpp besides.
constexpr Function kFunctions[] = {
    {"+", [](Value x, Value y) { return x + y; }},
    {"-", [](Value x, Value y) { return x - y; }},
    {"*", [](Value x, Value y) { return x * y; }},
    {"/", [](Value x, Value y) { return x.builder().is_rough() ? x * reciprocal(y) : x / y; }},
    {"-", [](Value x) { return -x; }},
    {"<", [](Value x, Value y) { return less(x, y) & 1; }},
    {"<=", [](Value x, Value y) { return less_equal(x, y) & 1; }},
    {"==", [](Value x, Value y) { return equal(x, y) & 1; }},
    {"!=", [](Value x, Value y) { return not_equal(x, y) & 1; }},
    {"where", [](Value c, Value x, Value y) { return select(Builder::is_true(c), x, y); }},
    {"min", min},
    {"max", max},
    {"abs", abs},
    {"exp", exp},
    {"log", log},
    {"sqrt", sqrt},
    {"rsqrt", [](Value x) { return reciprocal(sqrt(x)); }},
    {"tanh", tanh},
    {"erf", erf},
    {"sin", sin},
    {"cos", cos},
    {"relu", [](Value x) { return max(x, 0); }},
    {"relu6", [](Value x) { return clamp(x, 0, 6); }},
    {"leaky_relu", [](Value x, Value slope) { return select(less(x, 0), x * slope, x); }},
    {"elu", [](Value x) { return select(less(x, 0), expm1(x), x); }},
    {"sigmoid", [](Value x) { return sigmoid(x); }},
    {"silu", [](Value x) { return x * sigmoid(x); }},
    {"hsigmoid", hsigmoid},
    {"hswish", [](Value x) { return x * hsigmoid(x); }},
    {"gelu", gelu},
    {"gelu_tanh", gelu_tanh},
    {"softplus", [](Value x) { return log1p(exp2(abs(x) * -log2e)) + max(x, 0); }},
    {"mish", mish},
};

Program lowered(const Function& function, Dialect dialect) {
  Builder builder(dialect);
  const std::array inputs = {builder.input(0), builder.input(1), builder.input(2)};
  return builder.finish(function(inputs));
}

}  // namespace

Value Function::operator()(std::span<const Value> arguments) const {
  if (arity == 1) return std::get<Unary>(body)(arguments[0]);
  if (arity == 2) return std::get<Binary>(body)(arguments[0], arguments[1]);
  return std::get<Ternary>(body)(arguments[0], arguments[1], arguments[2]);
}

std::span<const Function> functions() {
  return kFunctions;
}

const Function* find_function(std::string_view name, int arity) {
  const Function* found = std::ranges::find_if(
      kFunctions, [&](const Function& one) { return one.name == name && one.arity == arity; });
  return found == std::end(kFunctions) ? nullptr : found;
}

const Program& program_of(const Function& function, Dialect dialect) {
  // With no lock, which a fork could leave held. Of two threads that race, one wastes its work.
  static std::atomic<const Program*> made[std::size(kFunctions)][kDialects];
  std::atomic<const Program*>& slot = made[&function - kFunctions][static_cast<int>(dialect)];
  const Program* program = slot.load();
  if (program != nullptr) return *program;
  auto own = std::make_unique<const Program>(lowered(function, dialect));
  return slot.compare_exchange_strong(program, own.get()) ? *own.release() : *program;
}

}  // namespace shapejit::expression
