#include "templates/x86/evaluate.hpp"

#include <algorithm>
#include <optional>

#include "jit/arithmetic.hpp"
#include "shapejit/error.hpp"

namespace shapejit::x86 {
namespace {

using expression::Instruction;
using expression::Primitive;

constexpr int kSpareRegisters = 3;

/// An instruction's last source, which may be in a register or in memory.
struct Source {
  operator const Xbyak::Operand&() const {
    return memory ? static_cast<const Xbyak::Operand&>(*memory) : name;
  }

  Xbyak::Ymm name{};
  std::optional<Xbyak::Address> memory{};
};

int most_alive(const expression::Program& program) {
  std::vector<int> deaths(program.instructions.size());
  int alive = 0;
  int most = 0;
  for (std::size_t value = 0; value < deaths.size(); ++value) {
    if (program.instructions[value].primitive == Primitive::constant) continue;
    ++deaths[program.last_use[value]];
    most = std::max(most, ++alive);
    alive -= deaths[value];
  }
  return most;
}

/// Where each value of a program is: in a register, on the stack or among the constants.
class Values {
 public:
  Values(Assembler& a, const expression::Program& program)
      : a_(a), program_(program), places_(program.instructions.size()) {}

  void start(int index) { now_ = index; }

  bool is_in_register(int value) const { return static_cast<bool>(places_[value].vector); }
  bool dies(int value) const { return program_.last_use[value] == now_; }

  Source anywhere(int value) {
    if (is_in_register(value)) return {.name = places_[value].vector};
    if (const auto slot = places_[value].slot) return {.memory = at_slot(*slot)};
    const std::uint64_t bits = program_.instructions[value].immediate;
    std::vector words(a_.vector_bytes() / 4, static_cast<std::uint32_t>(bits));
    for (std::size_t i = 1; a_.is_f64() && i < words.size(); i += 2) words[i] = bits >> 32;
    return {.memory = a_.constant_words(words)};
  }

  Xbyak::Ymm in_register(int value) {
    if (!is_in_register(value)) places_[value].vector = copy_of(value);
    return places_[value].vector;
  }

  /// A register with the value, for an instruction to overwrite. It comes after the other sources.
  Vector to_overwrite(int value) {
    return is_in_register(value) && dies(value) ? std::move(places_[value].vector) : copy_of(value);
  }

  /// A register for the result, which may be that of a source. It comes after all of them.
  Vector destination() {
    release_registers_of_arguments();
    make_room(1);
    return a_.vector();
  }

  void finish(Vector result) {
    release_registers_of_arguments();
    for (const int value : program_.instructions[now_].arguments) {
      if (value != Instruction::kNone && dies(value)) places_[value].slot.reset();
    }
    places_[now_].vector = std::move(result);
  }

  /// Moves to the stack the values that are needed longest.
  void make_room(int registers) {
    while (a_.free_vectors() < registers) {
      const auto& arguments = program_.instructions[now_].arguments;
      int chosen = Instruction::kNone;
      for (int value = 0; value < now_; ++value) {
        if (!is_in_register(value) || std::ranges::count(arguments, value) > 0) continue;
        if (chosen < 0 || program_.last_use[value] > program_.last_use[chosen]) chosen = value;
      }
      if (chosen < 0) throw CompileError("", "an expression ran out of vector registers");
      spill(places_[chosen]);
    }
  }

  Vector result() {
    now_ = static_cast<int>(places_.size()) - 1;
    Vector vector = to_overwrite(now_);
    a_.advance(a_.rsp, stack_bytes_);
    return vector;
  }

 private:
  struct Place {
    Vector vector;
    std::optional<int> slot;
  };

  Vector copy_of(int value) {
    make_room(1);
    const Instruction& made_by = program_.instructions[value];
    if (made_by.primitive == Primitive::constant && made_by.immediate == 0) return a_.zeros();
    Vector copy = a_.vector();
    a_.vmovups(copy, anywhere(value));
    return copy;
  }

  /// A constant is loaded again for each use.
  void release_registers_of_arguments() {
    for (const int value : program_.instructions[now_].arguments) {
      if (value == Instruction::kNone) continue;
      if (dies(value) || program_.instructions[value].primitive == Primitive::constant)
        places_[value].vector = Vector();
    }
  }

  Xbyak::Address at_slot(int slot) {
    return a_.ptr[a_.rsp + std::size_t{1} * slot * a_.vector_bytes()];
  }

  void spill(Place& place) {
    if (stack_bytes_ == 0) {
      stack_bytes_ = std::int64_t{most_alive(program_) + 1} * a_.vector_bytes();
      a_.advance(a_.rsp, -stack_bytes_);
    }
    if (!place.slot) {
      int slot = 0;
      while (std::ranges::count(places_, slot, &Place::slot) > 0) ++slot;
      place.slot = slot;
      a_.vmovups(at_slot(slot), place.vector);
    }
    place.vector = Vector();
  }

  Assembler& a_;
  const expression::Program& program_;
  std::vector<Place> places_;
  int now_ = 0;
  std::int64_t stack_bytes_ = 0;
};

Vector multiply_add(Assembler& a, Values& values, std::array<int, 3> arguments) {
  auto [x, y, addend] = arguments;
  const auto is_spare = [&](int value) {
    return values.is_in_register(value) && values.dies(value);
  };
  if (is_spare(addend)) {
    if (!values.is_in_register(x)) std::swap(x, y);
    const Xbyak::Ymm left = values.in_register(x);
    const Source right = values.anywhere(y);
    Vector to = values.to_overwrite(addend);
    a.vfmadd231(to, left, right);
    return to;
  }
  if (!is_spare(x) && (is_spare(y) || !values.is_in_register(y))) std::swap(x, y);
  const bool adds_register = values.is_in_register(addend);
  const Xbyak::Ymm left = values.in_register(adds_register ? addend : y);
  const Source right = values.anywhere(adds_register ? y : addend);
  Vector to = values.to_overwrite(x);
  adds_register ? a.vfmadd132(to, left, right) : a.vfmadd213(to, left, right);
  return to;
}

Vector select(Assembler& a, Values& values, std::array<int, 3> arguments) {
  const auto [mask, if_set, otherwise] = arguments;
  if (a.is_avx512()) {
    constexpr std::uint8_t kFirstChoosesSecondOrThird = 0xCA;
    const Xbyak::Ymm second = values.in_register(if_set);
    const Source third = values.anywhere(otherwise);
    Vector to = values.to_overwrite(mask);
    a.vpternlogd(to, second, third, kFirstChoosesSecondOrThird);
    return to;
  }
  const Xbyak::Ymm chooser = values.in_register(mask);
  const Xbyak::Ymm first = values.in_register(otherwise);
  const Source second = values.anywhere(if_set);
  Vector to = values.destination();
  a.vblendvps(to, first, second, chooser);
  return to;
}

void compare(Assembler& a, const Vector& to, const Xbyak::Ymm& left, const Source& right,
             std::uint8_t predicate) {
  if (!a.is_avx512()) {
    a.is_f64() ? a.vcmppd(to, left, right, predicate) : a.vcmpps(to, left, right, predicate);
    return;
  }
  a.is_f64() ? a.vcmppd(a.k2, left, right, predicate) : a.vcmpps(a.k2, left, right, predicate);
  a.is_f64() ? a.vpmovm2q(to, a.k2) : a.vpmovm2d(to, a.k2);
}

Vector binary(Assembler& a, Values& values, const Instruction& instruction) {
  using enum Primitive;
  constexpr Primitive kCommutative[] = {add, multiply, equal, not_equal, bit_and, bit_or, bit_xor};
  auto [x, y, none] = instruction.arguments;
  if (!values.is_in_register(x) && std::ranges::count(kCommutative, instruction.primitive) > 0)
    std::swap(x, y);
  const Xbyak::Ymm left = values.in_register(x);
  const Source right = values.anywhere(y);
  Vector to = values.destination();
  // clang-format off
  switch (instruction.primitive) {
    case add: a.vadd(to, left, right); break;
    case subtract: a.vsub(to, left, right); break;
    case multiply: a.vmul(to, left, right); break;
    case divide: a.vdiv(to, left, right); break;
    case min: a.vmin(to, left, right); break;
    case max: a.vmax(to, left, right); break;
    case bit_and: a.vandps(to, left, right); break;
    case bit_or: a.vorps(to, left, right); break;
    case bit_xor: a.vxorps(to, left, right); break;
    // The predicates that raise no exception for a NaN, and of which only the last holds for one.
    case less: compare(a, to, left, right, 0x11); break;
    case less_equal: compare(a, to, left, right, 0x12); break;
    case equal: compare(a, to, left, right, 0x00); break;
    case not_equal: compare(a, to, left, right, 0x04); break;
    default: throw CompileError("", "x86 has no instruction for a primitive");
  }
  // clang-format on
  return to;
}

Vector unary(Assembler& a, Values& values, const Instruction& instruction) {
  const Xbyak::Ymm from = values.in_register(instruction.arguments[0]);
  const auto bits = static_cast<std::uint8_t>(instruction.immediate);
  Vector to = values.destination();
  if (instruction.primitive == Primitive::square_root) {
    a.is_f64() ? a.vsqrtpd(to, from) : a.vsqrtps(to, from);
  } else if (instruction.primitive == Primitive::shift_left) {
    a.is_f64() ? a.vpsllq(to, from, bits) : a.vpslld(to, from, bits);
  } else if (instruction.primitive == Primitive::shift_right) {
    a.is_f64() ? a.vpsrlq(to, from, bits) : a.vpsrld(to, from, bits);
  } else {
    throw CompileError("", "x86 has no instruction for a primitive");
  }
  return to;
}

void render(Assembler& a, const Instruction& instruction, Values& values,
            const LoadOperand& load_operand) {
  if (instruction.primitive == Primitive::constant) return;
  if (instruction.primitive == Primitive::input) {
    values.make_room(kSpareRegisters);
    values.finish(load_operand(static_cast<int>(instruction.immediate) - 1));
  } else if (instruction.primitive == Primitive::multiply_add) {
    values.finish(multiply_add(a, values, instruction.arguments));
  } else if (instruction.primitive == Primitive::select) {
    values.finish(select(a, values, instruction.arguments));
  } else {
    const bool is_unary = instruction.arguments[1] == Instruction::kNone;
    values.finish((is_unary ? unary : binary)(a, values, instruction));
  }
}

}  // namespace

Vector evaluate(Assembler& a, const expression::Program& program, Vector sum,
                const LoadOperand& load_operand) {
  evaluate_each(a, program, {&sum, 1},
                [&](std::size_t /*index*/, int number) { return load_operand(number); });
  return sum;
}

void evaluate_each(Assembler& a, const expression::Program& program, std::span<Vector> sums,
                   const std::function<Vector(std::size_t index, int number)>& load_operand) {
  // Only one that runs alone may spill.
  const std::size_t most =
      std::max((a.free_vectors() - kSpareRegisters) / std::max(most_alive(program) - 1, 1), 1);
  const std::size_t together = even_part(std::ssize(sums), static_cast<int64_t>(most));
  for (std::size_t first = 0; first < sums.size(); first += together) {
    std::vector<Values> all;
    for (Vector& sum : sums.subspan(first, std::min(together, sums.size() - first)))
      all.emplace_back(a, program).finish(std::move(sum));
    for (int index = 1; index < std::ssize(program.instructions); ++index) {
      for (std::size_t i = 0; i < all.size(); ++i) {
        all[i].start(index);
        render(a, program.instructions[index], all[i],
               [&](int number) { return load_operand(first + i, number); });
      }
    }
    for (std::size_t i = 0; i < all.size(); ++i) sums[first + i] = all[i].result();
  }
}

}  // namespace shapejit::x86
