#include "templates/expression/program.hpp"

#include <algorithm>
#include <bit>
#include <set>
#include <span>

namespace shapejit::expression {
namespace {

constexpr int kNone = Instruction::kNone;

/// How often each instruction is read on the way to the last one, which counts as read once.
std::vector<int> uses_in(const std::vector<Instruction>& instructions) {
  std::vector<int> uses(instructions.size());
  uses.back() = 1;
  for (std::size_t i = instructions.size(); i-- > 0;) {
    for (const int argument : instructions[i].arguments) {
      if (uses[i] > 0 && argument != kNone) ++uses[argument];
    }
  }
  return uses;
}

void fuse_products(std::vector<Instruction>& instructions) {
  const std::vector<int> uses = uses_in(instructions);
  for (Instruction& sum : instructions) {
    for (int side = 0; side < 2 && sum.primitive == Primitive::add; ++side) {
      const Instruction& product = instructions[sum.arguments[side]];
      if (product.primitive != Primitive::multiply || uses[sum.arguments[side]] != 1) continue;
      sum = {Primitive::multiply_add,
             {product.arguments[0], product.arguments[1], sum.arguments[1 - side]}};
    }
  }
}

Program without_unused(const std::vector<Instruction>& all) {
  const std::vector<int> uses = uses_in(all);
  std::vector<int> new_index(all.size());
  Program program;
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (uses[i] == 0 && i > 0) continue;
    new_index[i] = static_cast<int>(program.instructions.size());
    program.last_use.push_back(new_index[i]);
    for (int& argument : program.instructions.emplace_back(all[i]).arguments) {
      if (argument == kNone) continue;
      argument = new_index[argument];
      program.last_use[argument] = new_index[i];
    }
  }
  return program;
}

/// The values that follow from this input alone, and are read by ones that do not.
std::set<int> exits_from(const Instruction& input, const std::vector<Instruction>& instructions) {
  constexpr unsigned kThisInput = 1;
  constexpr unsigned kOtherInputs = 2;
  std::vector<unsigned> sources;
  std::set<int> exits;
  for (const Instruction& one : instructions) {
    unsigned own = one.primitive == Primitive::input ? kOtherInputs : 0;
    if (one == input) own = kThisInput;
    for (const int argument : one.arguments) own |= argument != kNone ? sources[argument] : 0;
    for (const int argument : one.arguments) {
      if (argument != kNone && sources[argument] == kThisInput && own != kThisInput)
        exits.insert(argument);
    }
    sources.push_back(own);
  }
  return exits;
}

/// The primitives keep only their second argument's NaN on x86, and either's on a GPU.
Value extreme(Primitive which, Value x, Value y) {
  if (Builder::is_constant(y)) std::swap(x, y);
  const Value result = Builder::apply(which, {x, y});
  return Builder::is_constant(x) || result.builder().is_cuda() ? result : result | not_equal(x, x);
}

}  // namespace

int Program::operations() const {
  return static_cast<int>(std::ranges::count_if(
      instructions, [](const Instruction& one) { return one.arguments[0] != kNone; }));
}

std::optional<std::pair<Program, Program>> Program::split_at(int input) const {
  const Instruction load{.primitive = Primitive::input,
                         .immediate = static_cast<std::uint64_t>(input)};
  const std::set<int> exits = exits_from(load, instructions);
  if (exits.size() != 1 || instructions[*exits.begin()] == load) return std::nullopt;
  const int exit = *exits.begin();
  std::vector<Instruction> first(instructions.begin(), instructions.begin() + exit + 1);
  for (Instruction& one : first) {
    std::ranges::replace_if(
        one.arguments, [&](int value) { return value != kNone && instructions[value] == load; }, 0);
  }
  std::vector<Instruction> rest = instructions;
  rest[exit] = load;
  return std::pair(without_unused(first), without_unused(rest));
}

Value Builder::append(const Instruction& instruction) {
  const auto [place, is_new] = indices_.emplace(instruction, instructions_.size());
  if (is_new) instructions_.push_back(instruction);
  return {*this, place->second};
}

Value Builder::input(int number) {
  return append({.primitive = Primitive::input, .immediate = static_cast<std::uint64_t>(number)});
}

Value Builder::constant(double number) {
  return constant_bits(is_f64() ? std::bit_cast<std::uint64_t>(number)
                                : std::bit_cast<std::uint32_t>(static_cast<float>(number)));
}

Value Builder::constant_bits(std::uint64_t bits) {
  return append({.primitive = Primitive::constant, .immediate = bits});
}

bool Builder::is_constant(const Value& value) {
  return value.builder_ == nullptr ||
         value.builder_->instructions_[value.index_].primitive == Primitive::constant;
}

Value Builder::apply(Primitive primitive, std::initializer_list<Value> arguments,
                     std::uint64_t immediate) {
  Builder& builder = *std::ranges::find_if(arguments, &Value::builder_)->builder_;
  Instruction instruction{.primitive = primitive, .immediate = immediate};
  std::ranges::transform(arguments, instruction.arguments.begin(), [&](const Value& value) {
    return value.builder_ != nullptr ? value.index_ : builder.constant(value.literal_).index_;
  });
  return builder.append(instruction);
}

Value Builder::is_true(const Value& condition) {
  Builder& builder = condition.builder();
  // An expression's comparison is its mask and the bits of 1.
  const Instruction made_by = builder.instructions_[condition.index_];
  if (made_by.primitive == Primitive::bit_and && made_by.arguments[1] == builder.constant(1).index_)
    return {builder, made_by.arguments[0]};
  return not_equal(condition, 0);
}

Program Builder::finish(const Value& result) const {
  std::vector<Instruction> all(instructions_.begin(), instructions_.begin() + result.index_ + 1);
  fuse_products(all);
  return without_unused(all);
}

Value operator+(Value x, Value y) {
  return Builder::apply(Primitive::add, {x, y});
}
Value operator-(Value x, Value y) {
  return Builder::apply(Primitive::subtract, {x, y});
}
Value operator*(Value x, Value y) {
  return Builder::apply(Primitive::multiply, {x, y});
}
Value operator/(Value x, Value y) {
  return Builder::apply(Primitive::divide, {x, y});
}
Value multiply_add(Value x, Value y, Value addend) {
  return Builder::apply(Primitive::multiply_add, {x, y, addend});
}
Value sqrt(Value x) {
  return Builder::apply(Primitive::square_root, {x});
}
Value less(Value x, Value y) {
  return Builder::apply(Primitive::less, {x, y});
}
Value less_equal(Value x, Value y) {
  return Builder::apply(Primitive::less_equal, {x, y});
}
Value equal(Value x, Value y) {
  return Builder::apply(Primitive::equal, {x, y});
}
Value not_equal(Value x, Value y) {
  return Builder::apply(Primitive::not_equal, {x, y});
}
Value select(Value mask, Value if_set, Value otherwise) {
  return Builder::apply(Primitive::select, {mask, if_set, otherwise});
}
Value operator&(Value x, Value y) {
  return Builder::apply(Primitive::bit_and, {x, y});
}
Value operator|(Value x, Value y) {
  return Builder::apply(Primitive::bit_or, {x, y});
}
Value operator^(Value x, Value y) {
  return Builder::apply(Primitive::bit_xor, {x, y});
}
Value operator<<(Value x, int bits) {
  return Builder::apply(Primitive::shift_left, {x}, bits);
}
Value operator>>(Value x, int bits) {
  return Builder::apply(Primitive::shift_right, {x}, bits);
}

Value operator-(Value x) {
  return x.builder().is_cuda() ? Builder::apply(Primitive::negate, {x}) : x ^ -0.0;
}

Value abs(Value x) {
  Builder& builder = x.builder();
  if (builder.is_cuda()) return Builder::apply(Primitive::absolute, {x});
  return x & builder.constant_bits(builder.is_f64() ? INT64_MAX : INT32_MAX);
}

Value reciprocal(Value x) {
  return x.builder().is_cuda() ? Builder::apply(Primitive::reciprocal, {x}) : 1 / x;
}

Value min(Value x, Value y) {
  return extreme(Primitive::min, x, y);
}
Value max(Value x, Value y) {
  return extreme(Primitive::max, x, y);
}
Value clamp(Value x, double least, double most) {
  return min(max(x, least), most);
}

}  // namespace shapejit::expression
