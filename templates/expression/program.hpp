// What an engine must render to compute any expression: straight-line code over a few primitives.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

namespace shapejit::expression {

enum class Primitive : std::uint8_t {
  input,     ///< Number `immediate`. The first is the sum, and the others are operands.
  constant,  ///< With the bits of `immediate`.
  add,
  subtract,
  multiply,
  divide,
  multiply_add,
  square_root,
  min,  ///< NaN if its second argument is, as is `max`.
  max,
  less,  ///< A comparison gives a mask: all bits set, or none.
  less_equal,
  equal,
  not_equal,
  select,  ///< By a mask.
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  ///< By `immediate` bits.
  shift_right,
  // A GPU has these in hardware. For x86 they are made of the others.
  negate,
  absolute,
  reciprocal,
  exp2,
  log2,
  sine,  ///< From -pi to pi, as is `cosine`.
  cosine,
};

/// Who is to render a program, and in which precision.
enum class Dialect : std::uint8_t {
  x86_f32,
  x86_f64,
  cuda,
  /// For products of halves. They leave time for about 15 instructions an output, and their own
  /// error hides that of the hardware's sine.
  cuda_rough,
};
constexpr int kDialects = 4;

struct Instruction {
  static constexpr int kNone = -1;

  auto operator<=>(const Instruction&) const = default;

  Primitive primitive;
  std::array<int, 3> arguments = {kNone, kNone, kNone};  ///< Earlier instructions.
  std::uint64_t immediate = 0;
};

struct Program {
  /// The instructions that compute something.
  int operations() const;
  /// If the rest reads just one value that follows from this input alone: a program for that value,
  /// which takes the input as its sum, and the rest, which takes the value as this input.
  std::optional<std::pair<Program, Program>> split_at(int input) const;

  /// The first is the input of the sum, and the last gives the result.
  std::vector<Instruction> instructions;
  /// For each instruction, the last one that reads it.
  std::vector<int> last_use;
};

class Builder;

/// A number in a program under construction. Arithmetic on values appends instructions.
class Value {
 public:
  /// A constant, which joins the program of the first value that it meets.
  Value(double literal) : literal_(literal) {}

  Builder& builder() const { return *builder_; }

 private:
  friend class Builder;
  Value(Builder& builder, int index) : builder_(&builder), index_(index) {}

  Builder* builder_ = nullptr;
  int index_ = Instruction::kNone;
  double literal_ = 0;
};

class Builder {
 public:
  explicit Builder(Dialect dialect) : dialect_(dialect) { input(0); }

  bool is_f64() const { return dialect_ == Dialect::x86_f64; }
  bool is_cuda() const { return dialect_ == Dialect::cuda || is_rough(); }
  bool is_rough() const { return dialect_ == Dialect::cuda_rough; }
  int fraction_bits() const { return is_f64() ? 52 : 23; }
  int exponent_bias() const { return is_f64() ? 1023 : 127; }

  Value input(int number);
  Value constant(double number);
  Value constant_bits(std::uint64_t bits);
  static bool is_constant(const Value& value);

  /// One of the arguments must be in a program. An instruction that is there already is reused.
  static Value apply(Primitive primitive, std::initializer_list<Value> arguments,
                     std::uint64_t immediate = 0);
  /// A mask of the lanes that are not zero.
  static Value is_true(const Value& condition);

  /// Fuses each product with the addition that is its only use, and drops what is unused.
  Program finish(const Value& result) const;

 private:
  Value append(const Instruction& instruction);

  Dialect dialect_;
  std::vector<Instruction> instructions_;
  std::map<Instruction, int> indices_;
};

Value operator+(Value x, Value y);
Value operator-(Value x, Value y);
Value operator*(Value x, Value y);
Value operator/(Value x, Value y);
Value operator-(Value x);
Value multiply_add(Value x, Value y, Value addend);
Value abs(Value x);
Value sqrt(Value x);
Value reciprocal(Value x);
/// These three keep a NaN.
Value min(Value x, Value y);
Value max(Value x, Value y);
Value clamp(Value x, double least, double most);

Value less(Value x, Value y);
Value less_equal(Value x, Value y);
Value equal(Value x, Value y);
Value not_equal(Value x, Value y);
Value select(Value mask, Value if_set, Value otherwise);

Value operator&(Value x, Value y);
Value operator|(Value x, Value y);
Value operator^(Value x, Value y);
Value operator<<(Value x, int bits);
Value operator>>(Value x, int bits);

}  // namespace shapejit::expression
