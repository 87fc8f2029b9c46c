#include "src/checking/sweep/expressions.hpp"

#include <fmt/format.h>

#include <set>

#include "src/checking/sweep/problems.hpp"
#include "templates/expression/functions.hpp"
#include "templates/layouts.hpp"

namespace shapejit::sweep {
namespace {

class Writer {
 public:
  Writer(Random& random, int64_t most_operands) : random_(random), most_operands_(most_operands) {}

  /// With `calls` functions and operators, besides those that keep an argument in its domain.
  std::string term(int64_t calls, bool needs_acc) {
    if (calls == 0) return leaf(needs_acc);
    const auto all = expression::functions();
    // The table starts with the four operations of arithmetic.
    const expression::Function& function =
        all[random_.between(0, random_.one_in(3) ? 3 : std::ssize(all) - 1)];
    const int64_t place_of_acc = needs_acc ? random_.between(0, function.arity - 1) : -1;
    std::vector<std::string> arguments;
    for (int64_t left = calls - 1; std::ssize(arguments) < function.arity;) {
      const int64_t share =
          std::ssize(arguments) + 1 == function.arity ? left : random_.between(0, left);
      left -= share;
      arguments.push_back(term(share, std::ssize(arguments) == place_of_acc));
    }
    // Where a function is not defined, the reference has nothing to check.
    const bool needs_positive =
        std::set<std::string_view>{"/", "log", "sqrt", "rsqrt"}.contains(function.name);
    if (needs_positive && !random_.one_in(8))
      arguments.back() = fmt::format("(abs({}) + 0.25)", arguments.back());
    if (!function.is_operator())
      return fmt::format("{}({})", function.name, fmt::join(arguments, ", "));
    if (function.arity == 1) return fmt::format("{}{}", function.name, arguments[0]);
    std::string symbol(function.name);
    if (symbol[0] == '<' && random_.one_in(2)) symbol[0] = '>';
    const std::string text = fmt::format("{} {} {}", arguments[0], symbol, arguments[1]);
    return symbol.find_first_of("+-*/") == 0 && random_.one_in(2) ? text : "(" + text + ")";
  }

  const std::set<char>& operands() const { return operands_; }

 private:
  std::string leaf(bool needs_acc) {
    if (needs_acc || random_.one_in(5)) return "acc";
    if (random_.one_in(4)) return random_.pick({"0", "1", "2", "0.5", "0.1", "1e-2", "3.25"});
    return {
        *operands_.insert(static_cast<char>('p' + random_.between(0, most_operands_ - 1))).first};
  }

  Random& random_;
  int64_t most_operands_;
  std::set<char> operands_;
};

/// With gaps, in any order of the axes, and some of them broadcast or backwards.
std::string random_strides(const std::vector<int64_t>& extents, Random& random) {
  std::vector<int64_t> strides(extents.size());
  const int64_t first = random.between(0, std::ssize(extents) - 1);
  int64_t span = random.pick({1, 1, 2});
  for (std::size_t i = extents.size(); i-- > 0;) {
    const std::size_t axis = (first + i) % extents.size();
    if (random.one_in(3)) continue;
    strides[axis] = random.one_in(6) ? -span : span;
    span = span * extents[axis] + random.pick({0, 0, 1, 8});
  }
  return fmt::format("{}", fmt::join(strides, "x"));
}

}  // namespace

Problem with_random_expression(const Problem& problem, const Target& target, Random& random) {
  const bool is_large = random.one_in(12);
  Writer writer(random, is_large ? layout::kMostFormulaOperands : 3);
  const std::string text = writer.term(random.between(1, is_large ? 20 : 5), !random.one_in(30));
  std::vector<int64_t> extents = problem.with_epilogue("s", "s:scalar").operands().back().shape;
  // A gemm's strides always count its batch.
  if (problem.as<Gemm>() != nullptr && extents.size() == 2) extents.insert(extents.begin(), 1);
  std::vector<std::string> declarations;
  for (const char name : writer.operands()) {
    const std::string shape = random.one_in(4) && !extents.empty()
                                  ? random_strides(extents, random)
                                  : random.pick({"scalar", "channel", "channel", "image_channel",
                                                 "row", "tensor", "tensor"});
    const DType dtype = random_type(
        random, target.is_cuda() && random.one_in(2) ? &Type::is_f32_or_half : &Type::is_quantized);
    declarations.push_back(fmt::format("{}:{}{}", name, shape,
                                       random.one_in(4) ? fmt::format(":{}", to_text(dtype)) : ""));
  }
  return problem.with_epilogue(text, fmt::format("{}", fmt::join(declarations, ",")));
}

}  // namespace shapejit::sweep
