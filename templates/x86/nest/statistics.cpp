#include "templates/x86/nest/statistics.hpp"

#include <numbers>

#include "templates/expression/approximations.hpp"

namespace shapejit::x86 {

Vector identity_of(Assembler& a, Combine how) {
  if (how == Combine::add) return a.zeros();
  Vector least = a.vector();
  a.vmovups(least, a.constant(-HUGE_VAL));
  return least;
}

void combine(Assembler& a, Combine how, const Vector& total, const Vector& term) {
  if (how == Combine::add) {
    a.vadd(total, total, term);
  } else if (how == Combine::max_of_numbers) {
    a.vmax(total, term, total);
  } else {
    // The instruction gives its second source if either is NaN, and a NaN's bits survive an or.
    const Vector other = a.vector();
    a.vmax(other, total, term);
    a.vmax(total, term, total);
    a.vorps(total, total, other);
  }
}

void combine_lanes(Assembler& a, Combine how, const Vector& value) {
  constexpr std::uint8_t kSwapsHalves = 0x4E;
  constexpr std::uint8_t kSwapsNeighbours = 0xB1;
  const Vector swapped = a.vector();
  if (!a.is_avx512()) {
    a.vperm2f128(swapped, value, value, 1);
    combine(a, how, value, swapped);
  }
  for (const std::uint8_t order : {kSwapsHalves, kSwapsNeighbours}) {
    if (a.is_avx512()) {
      a.vshuff32x4(swapped, value, value, order);
      combine(a, how, value, swapped);
    }
    a.vpermilps(swapped, value, order);
    combine(a, how, value, swapped);
  }
}

void blank_lanes(Assembler& a, Combine how, const Vector& value, int count) {
  if (count == a.lanes()) return;
  a.vandps(value, value, a.leading_ones(count));
  if (how == Combine::add) return;
  std::vector<std::uint32_t> words(count);
  words.resize(a.lanes(), std::bit_cast<std::uint32_t>(-HUGE_VALF));
  a.vorps(value, value, a.constant_words(words));
}

void exponentiate(Assembler& a, std::span<Vector> values) {
  expression::Builder builder(expression::Dialect::x86_f32);
  const expression::Value power = builder.input(0) * std::numbers::log2e;
  evaluate_each(a, builder.finish(expression::exp2_below_0(power)), values);
}

}  // namespace shapejit::x86
