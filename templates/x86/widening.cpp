#include "templates/x86/widening.hpp"

#include "templates/chains.hpp"
#include "templates/x86/conversions.hpp"

namespace shapejit::x86 {
namespace {

constexpr int kVectors = NarrowPanel::kVectors;
constexpr int64_t kTermsOfATurn = 8;
constexpr int64_t kLookaheadBytes = 4096;

class WideningEmitter {
 public:
  WideningEmitter(Assembler& assembler, const WideningProduct& product)
      : a_(assembler), p_(product) {}

  void emit() {
    a_.with_stack(static_cast<int>(p_.rows + 1) * kVectors * a_.vector_bytes(),
                  [&](const Xbyak::Reg64& stack) {
                    stack_ = stack;
                    clear_totals();
                    if (bits_ == 4 && a_.is_avx512()) load_values_of_4_bits();
                    const int64_t group = p_.group != 0 ? p_.group : kLongestChain;
                    std::vector<Step> steps = steps_for(group);
                    if (p_.group != 0)
                      steps.insert(steps.end(),
                                   {{scales_, p_.group_stride * size_of(p_.scale_type)},
                                    {zeros_, p_.group_stride}});
                    a_.for_parts(p_.terms, group, steps, [&](int64_t terms) { add_group(terms); });
                    add_totals_to_sums();
                  });
  }

 private:
  void clear_totals() {
    const Vector zero = a_.zeros();
    for (int64_t row = 0; row < p_.rows; ++row) {
      for (int vector = 0; vector < vectors_; ++vector) a_.vmovups(total(row, vector), zero);
    }
  }

  void add_totals_to_sums() {
    const Vector sum = a_.vector();
    for (int64_t row = 0; row < p_.rows; ++row) {
      for (int vector = 0; vector < vectors_; ++vector) {
        const Pointer to{sums_, row * p_.sums_row_bytes + int64_t{vector} * a_.vector_bytes()};
        a_.vmovups(sum, total(row, vector));
        a_.vaddps(sum, sum, a_.at(to));
        a_.vmovups(a_.at(to), sum);
      }
    }
  }

  Xbyak::Address total(int64_t row, int vector) {
    return a_.at({stack_, (row * kVectors + vector) * a_.vector_bytes()});
  }
  /// They follow the totals.
  Xbyak::Address zero_points(int vector) { return total(p_.rows, vector); }

  std::vector<Step> steps_for(int64_t terms) const {
    return {{x_, terms * kFloatBytes}, {panel_, p_.panel.bytes_for(terms)}};
  }

  Xbyak::Address each_word(std::uint32_t bits) {
    return a_.constant_words(std::vector(a_.lanes(), bits));
  }

  void load_values_of_4_bits() {
    std::vector<std::uint32_t> values;
    for (int stored = 0; stored < 16; ++stored)
      values.push_back(std::bit_cast<std::uint32_t>(static_cast<float>((stored ^ 8) - 8)));
    values_of_4_bits_ = a_.vector();
    a_.vmovups(values_of_4_bits_, a_.constant_words(values));
  }

  int columns_in(int vector) const {
    return static_cast<int>(
        std::min<int64_t>(a_.lanes(), p_.columns - int64_t{vector} * a_.lanes()));
  }

  /// Each group's lie in another row, which the core does not foresee. The next panel's come as far
  /// as L2.
  void fetch_later_group(const Xbyak::Reg64& base, int64_t element_bytes) {
    if (p_.group == 0) return;
    const int64_t ahead =
        ceil_div(kLookaheadBytes, p_.panel.bytes_for(p_.group)) * p_.group_stride * element_bytes;
    for (int64_t byte = 0; byte < p_.columns * element_bytes + kCacheLine; byte += kCacheLine)
      a_.prefetcht0(a_.at({base, ahead + std::min(byte, p_.columns * element_bytes - 1)}));
    const int64_t of_a_panel = p_.panel.columns() * element_bytes;
    for (int64_t byte = 0; byte < of_a_panel; byte += kCacheLine)
      a_.prefetcht1(a_.at({base, 2 * of_a_panel - 1 - byte}));
  }

  void load_zero_points() {
    fetch_later_group(zeros_, 1);
    for (int vector = 0; vector < vectors_; ++vector) {
      const Vector zeros = load_bytes(a_, {zeros_, int64_t{vector} * a_.lanes()},
                                      {.element_bytes = 1}, columns_in(vector), false);
      a_.vandps(zeros, zeros, each_word((1U << bits_) - 1));
      a_.vpsubd(zeros, zeros, each_word(1U << (bits_ - 1)));
      a_.vcvtdq2ps(zeros, zeros);
      a_.vmovups(zero_points(vector), zeros);
    }
  }

  void add_group(int64_t terms) {
    fetch_later_group(scales_, size_of(p_.scale_type));
    if (p_.has_zeros) load_zero_points();
    // Terms take turns at sets of sums, so that a few rows do not wait for their multiplications.
    const int64_t count = p_.rows * vectors_;
    const int64_t sets = std::max<int64_t>((bits_ == 4 ? 2 : 4) / p_.rows, 1);
    std::vector<Vector> sums;
    while (std::ssize(sums) < sets * count) sums.push_back(a_.zeros());
    a_.for_parts(terms, kTermsOfATurn, steps_for(kTermsOfATurn), [&](int64_t own) {
      for (int64_t byte = 0; byte < p_.panel.bytes_for(own); byte += kCacheLine)
        a_.prefetcht0(a_.at({panel_, kLookaheadBytes + byte}));
      std::array<Vector, kVectors> words;
      for (int vector = 0; vector < vectors_ && values_of_4_bits_; ++vector) {
        words[vector] = a_.vector();
        a_.vmovups(words[vector], a_.at({panel_, int64_t{vector} * a_.vector_bytes()}));
      }
      for (int64_t term = 0; term < own; ++term)
        add_term(std::span(sums).subspan(term % sets * count, count), words, term);
    });
    for (int64_t i = count; i < sets * count; ++i)
      a_.vaddps(sums[i % count], sums[i % count], sums[i]);
    for (int vector = 0; vector < vectors_; ++vector) {
      Vector scale;
      if (bits_ != 0)
        scale =
            load_as_floats(a_, {{scales_, int64_t{vector} * a_.lanes() * size_of(p_.scale_type)},
                                1,
                                columns_in(vector),
                                p_.scale_type});
      for (int64_t row = 0; row < p_.rows; ++row) {
        const Vector& sum = sums[row * vectors_ + vector];
        scale ? a_.vfmadd213ps(sum, scale, total(row, vector))
              : a_.vaddps(sum, sum, total(row, vector));
        a_.vmovups(total(row, vector), sum);
      }
    }
  }

  void add_term(std::span<const Vector> sums, const std::array<Vector, kVectors>& words,
                int64_t term) {
    std::vector<Vector> weights(vectors_);
    for (int vector = 0; vector < vectors_; ++vector) {
      weights[vector] = a_.vector();
      bits_ == 4 ? widen_4_bits(weights[vector], words[vector], vector,
                                static_cast<std::uint8_t>(4 * term))
                 : widen(weights[vector], vector, term);
      if (p_.has_zeros) a_.vsubps(weights[vector], weights[vector], zero_points(vector));
    }
    const Vector factor = a_.vector();
    for (int64_t row = 0; row < p_.rows; ++row) {
      a_.vbroadcastss(factor, a_.at({x_, row * p_.x_row_bytes + term * kFloatBytes}));
      for (int vector = 0; vector < vectors_; ++vector)
        a_.vfmadd231ps(sums[row * vectors_ + vector], factor, weights[vector]);
    }
  }

  void widen(const Vector& to, int vector, int64_t term) {
    const Pointer step{panel_, p_.panel.bytes_for(term)};
    const Pointer own = step + vector * p_.panel.bytes_for(1) / kVectors;
    if (bits_ == 8) {
      a_.vpmovsxbd(to, a_.at(own));
      a_.vcvtdq2ps(to, to);
    } else if (p_.panel.floats == DType::f16) {
      a_.vcvtph2ps(to, a_.at(own));
    } else if (p_.panel.floats == DType::bf16) {
      a_.vmovups(to, a_.at(step));
      vector == 0 ? a_.vpslld(to, to, 16) : a_.vandps(to, to, each_word(0xFFFF0000));
    } else {
      a_.vmovups(to, a_.at(own));
    }
  }

  /// A permutation of 16 lanes looks only at the low 4 bits of its indices.
  void widen_4_bits(const Vector& to, const Vector& word, int vector, std::uint8_t shift) {
    if (values_of_4_bits_) {
      if (shift > 0) a_.vpsrld(to, word, shift);
      a_.vpermps(to, shift > 0 ? to : word, values_of_4_bits_);
      return;
    }
    constexpr std::uint8_t kTop = 28;
    a_.vmovups(to, a_.at({panel_, int64_t{vector} * a_.vector_bytes()}));
    if (shift < kTop) a_.vpslld(to, to, kTop - shift);
    a_.vpsrad(to, to, kTop);
    a_.vcvtdq2ps(to, to);
  }

  Assembler& a_;
  const WideningProduct& p_;
  int64_t bits_ = p_.panel.bits;
  int vectors_ = static_cast<int>(ceil_div(p_.columns, a_.lanes()));
  Xbyak::Reg64 x_ = a_.rdi, panel_ = a_.rsi, sums_ = a_.rdx, scales_ = a_.rcx, zeros_ = a_.r8,
               stack_;
  Vector values_of_4_bits_;
};

}  // namespace

std::size_t emit_widening_product(Assembler& a, const WideningProduct& product) {
  return a.function([&] { WideningEmitter(a, product).emit(); });
}

}  // namespace shapejit::x86
