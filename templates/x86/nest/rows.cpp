// A nest with reduced loops. One pass over a row of terms reduces it. A normalization has a pass
// for a pivot, which is the mean or the maximum, one for sums of the terms' distances from that,
// and one that writes.
//
// A pass keeps a few sets of sums: one for each of several vectors of a row if the lanes are
// reduced, and else one for each of several vectors of rows.
#include "templates/x86/nest/statistics.hpp"
#include "templates/x86/nest/walker.hpp"

namespace shapejit::x86 {
namespace {

using Kind = Nest::Kind;

/// After so many additions a sum moves to a total in f64. Equal terms all round one way, so a
/// longer chain would be off by too much.
constexpr int64_t kTurnsOfAChain = 32;
constexpr int kMostSums = 8;

class RowsEmitter {
 public:
  RowsEmitter(Assembler& a, const NestBlock& block)
      : a_(a),
        block_(block),
        nest_(block.nest),
        walker_(a, block),
        kept_(nest_.loops_that(false)),
        reduced_(nest_.loops_that(true)) {
    if (!block.spreads_sets) return;
    stretch_ = block.lanes().extent / sets() / a.lanes() * a.lanes();
    reduced_.back().extent = stretch_;
  }

  std::size_t emit() {
    return walker_.function([&] {
      a_.with_stack(kMostSums * 2 * a_.vector_bytes(), [&](const Xbyak::Reg64& totals) {
        totals_ = totals;
        for_each_tile([&] { nest_.normalizes() ? normalize() : reduce(); });
      });
    });
  }

 private:
  /// Gets a vector of terms for each set, or at the end of a row for the first few.
  using Visit = std::function<void(const Spots& spots)>;
  /// Likewise, and adds them to the sums, which are [set][statistic].
  using Add = std::function<void(const Spots& spots, const Vectors& sums)>;

  bool is_along() const { return block_.lanes_are_reduced; }
  /// Of the statistics, which a row's sets share.
  std::size_t index_of(std::size_t set) const { return is_along() ? 0 : set; }
  int sets() const {
    if (!is_along()) return static_cast<int>(tile_.size());
    const int most = nest_.kind == Kind::softmax ? registers_of(a_.isa()) / 4 : kMostSums / 2;
    return static_cast<int>(std::min<int64_t>(ceil_div(block_.lanes().extent, a_.lanes()), most));
  }

  void for_each_tile(const std::function<void()>& body) {
    if (is_along()) {
      walker_.walk(kept_, body);
      return;
    }
    walker_.walk(std::span(kept_).first(kept_.size() - 1), [&] {
      walker_.for_vectors(kept_.back(), vectors_side_by_side(a_.isa(), nest_.kind),
                          [&](const Spots& spots) {
                            tile_ = spots;
                            body();
                          });
    });
  }

  void visit_terms(std::span<const Loop> loops, const Visit& visit) {
    const auto visit_all = [&](const Spots& spots) {
      walker_.look_up(spots.front());
      visit(spots);
    };
    if (block_.spreads_sets) {
      walker_.for_vectors(loops.back(), 1, [&](Spots spots) {
        while (std::ssize(spots) < sets())
          spots.push_back(spots.back().moved(loops.back(), stretch_));
        visit(spots);
      });
    } else if (is_along()) {
      walker_.walk(loops.first(loops.size() - 1),
                   [&] { walker_.for_vectors(loops.back(), sets(), visit_all); });
    } else {
      walker_.walk(loops, [&] { visit_all(tile_); });
    }
  }

  void visit_after_stretches(const Visit& visit) {
    Loop rest = block_.lanes();
    rest.extent -= sets() * stretch_;
    walker_.for_vectors(rest, sets(), [&](Spots spots) {
      for (Spot& spot : spots) spot = spot.moved(rest, sets() * stretch_);
      visit(spots);
    });
  }

  /// What the last reduced loop moves by for each addition to a sum.
  int64_t grain() const {
    return !is_along() ? 1 : int64_t{block_.spreads_sets ? 1 : sets()} * a_.lanes();
  }
  int64_t additions_in(std::span<const Loop> loops) const {
    if (loops.empty()) return 1;
    return turns_of(loops.first(loops.size() - 1)) * ceil_div(loops.back().extent, grain());
  }

  void visit_in_chains(std::vector<Loop> loops, const Visit& visit, const Vectors& sums) {
    const int64_t inner = additions_in(std::span(loops).subspan(1));
    const int64_t part = std::max<int64_t>(kTurnsOfAChain / inner, 1);
    walker_.for_parts(Loop(loops.front()), part * (loops.size() == 1 ? grain() : 1),
                      [&](int64_t size) {
                        if (inner > kTurnsOfAChain) {
                          visit_in_chains({loops.begin() + 1, loops.end()}, visit, sums);
                          return;
                        }
                        loops.front().extent = size;
                        visit_terms(loops, visit);
                        move_to_totals(sums);
                      });
  }

  Xbyak::Address total_of(std::size_t sum, int half) {
    return a_.at({totals_, static_cast<int64_t>(2 * sum + half) * a_.vector_bytes()});
  }
  Xbyak::Xmm half_of(const Vector& vector) const {
    return a_.is_avx512() ? Xbyak::Xmm(vector.low256()) : vector.low128();
  }

  void move_to_totals(const Vectors& sums) {
    const Vector wide = a_.vector();
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (const int half : {0, 1}) {
        a_.vcvtps2pd(wide, half_of(sums[i]));
        a_.vaddpd(wide, wide, total_of(i, half));
        a_.vmovups(total_of(i, half), wide);
        if (half == 1) continue;
        a_.is_avx512() ? a_.vshuff32x4(sums[i], sums[i], sums[i], 0x4E)
                       : a_.vperm2f128(sums[i], sums[i], sums[i], 1);
      }
      a_.vxorps(sums[i], sums[i], sums[i]);
    }
  }

  void read_totals(const Vectors& sums) {
    const Vector high = a_.vector();
    for (std::size_t i = 0; i < sums.size(); ++i) {
      for (const int half : {0, 1}) {
        const Vector& to = half == 0 ? sums[i] : high;
        a_.vmovups(to, total_of(i, half));
        a_.vcvtpd2ps(half_of(to), to);
      }
      const Xbyak::Zmm both(sums[i].getIdx());
      a_.is_avx512() ? a_.vinsertf32x8(both, both, high.low256(), 1)
                     : a_.vinsertf128(sums[i], sums[i], high.low128(), 1);
    }
  }

  /// Returns `each` statistics for each vector of rows, or for the one row in all lanes.
  Vectors pass(Combine how, std::size_t each, const Add& add) {
    Vectors sums;
    while (sums.size() < each * sets()) sums.push_back(identity_of(a_, how));
    const Visit visit = [&](const Spots& spots) { add(spots, sums); };
    if (how != Combine::add || additions_in(reduced_) <= kTurnsOfAChain) {
      visit_terms(reduced_, visit);
    } else {
      for (std::size_t i = 0; i < 2 * sums.size(); ++i) a_.vmovups(total_of(i / 2, i % 2), sums[0]);
      visit_in_chains(reduced_, visit, sums);
      read_totals(sums);
    }
    if (block_.spreads_sets) visit_after_stretches(visit);
    if (!is_along()) return sums;
    for (; sums.size() > each; sums.pop_back())
      combine(a_, how, sums[(sums.size() - 1) % each], sums.back());
    for (const Vector& sum : sums) combine_lanes(a_, how, sum);
    return sums;
  }

  void blank_past_the_row(Combine how, const Vectors& terms, const Spots& spots) {
    if (is_along()) blank_lanes(a_, how, terms.back(), spots.back().count);
  }

  Vectors reduce_x(Combine how) {
    return pass(how, 1, [&](const Spots& spots, const Vectors& sums) {
      if (!nest_.normalizes()) walker_.fetch_ahead(kViewOfX, spots);
      const Vectors terms = walker_.load_x(spots);
      blank_past_the_row(how, terms, spots);
      for (std::size_t set = 0; set < spots.size(); ++set) {
        if (block_.lookup && how == Combine::add) {
          a_.vfmadd231(sums[set], terms[set],
                       walker_.load_beside(spots[set], block_.lookup->weights));
        } else {
          combine(a_, how, sums[set], terms[set]);
        }
      }
    });
  }

  /// `pivots` may be empty.
  Vectors distances_from(const Vectors& pivots, const Spots& spots) {
    Vectors terms = walker_.load_x(spots);
    for (std::size_t set = 0; set < terms.size() && !pivots.empty(); ++set)
      a_.vsub(terms[set], terms[set], pivots[index_of(set)]);
    return terms;
  }

  void scale(const Vectors& values, double factor) {
    for (const Vector& value : values) {
      if (factor != 1) a_.vmul(value, value, a_.constant(factor));
    }
  }

  void reduce() {
    Vectors results = reduce_x(nest_.kind == Kind::sum ? Combine::add : Combine::max);
    scale(results, 1 / real(nest_.divisor));
    walker_.finish(std::move(results), is_along() ? Spots(1) : tile_);
  }

  void invert(const Vector& value) {
    const Vector one = a_.vector();
    a_.vmovups(one, a_.constant(1));
    a_.vdiv(value, one, value);
  }

  void softmax() {
    const Vectors largest = reduce_x(Combine::max_of_numbers);
    const auto exponentials = [&](const Spots& spots) {
      Vectors terms = distances_from(largest, spots);
      exponentiate(a_, terms);
      return terms;
    };
    const Vectors scales = pass(Combine::add, 1, [&](const Spots& spots, const Vectors& sums) {
      walker_.fetch_ahead(kViewOfX, spots);
      const Vectors terms = exponentials(spots);
      blank_past_the_row(Combine::add, terms, spots);
      for (std::size_t set = 0; set < spots.size(); ++set) {
        a_.vadd(sums[set], sums[set], terms[set]);
        if (block_.keeps_exponentials) a_.vmovups(a_.at(kept_exponentials(spots[set])), terms[set]);
      }
    });
    for (const Vector& sum : scales) invert(sum);
    visit_terms(reduced_, [&](const Spots& spots) {
      Vectors values = block_.keeps_exponentials ? Vectors() : exponentials(spots);
      for (std::size_t set = 0; set < spots.size(); ++set) {
        if (block_.keeps_exponentials)
          values.push_back(load_contiguous(a_, kept_exponentials(spots[set]), a_.lanes()));
        a_.vmul(values[set], values[set], scales[index_of(set)]);
      }
      walker_.finish(std::move(values), spots);
    });
  }

  Pointer kept_exponentials(const Spot& spot) const {
    return walker_.elements(kSideView, spot).first;
  }

  /// The mean in f32 is only a pivot. What it is off by comes out of the distances, so that a large
  /// mean costs no accuracy.
  void standardize() {
    const bool centres = nest_.kind == Kind::layer;
    const double share = 1 / real(nest_.terms());
    const Vectors pivots = centres ? reduce_x(Combine::add) : Vectors();
    scale(pivots, share);
    // The sum of the squares becomes the scale, and that of the distances the shift.
    const std::size_t each = centres ? 2 : 1;
    const Vectors moments = pass(Combine::add, each, [&](const Spots& spots, const Vectors& sums) {
      const Vectors terms = distances_from(pivots, spots);
      blank_past_the_row(Combine::add, terms, spots);
      for (std::size_t set = 0; set < spots.size(); ++set) {
        a_.vfmadd231(sums[set * each], terms[set], terms[set]);
        if (centres) a_.vadd(sums[set * each + 1], sums[set * each + 1], terms[set]);
      }
    });
    scale(moments, share);
    for (std::size_t i = 0; i < moments.size(); i += each) {
      if (centres) {
        a_.vfnmadd231(moments[i], moments[i + 1], moments[i + 1]);
        a_.vmax(moments[i], a_.zeros(), moments[i]);
      }
      a_.vadd(moments[i], moments[i], a_.constant(nest_.eps));
      a_.vsqrtps(moments[i], moments[i]);
      invert(moments[i]);
    }
    visit_terms(reduced_, [&](const Spots& spots) {
      walker_.fetch_ahead(kViewOfX, spots);
      Vectors values = distances_from(pivots, spots);
      for (std::size_t set = 0; set < spots.size(); ++set) {
        if (centres) a_.vsub(values[set], values[set], moments[index_of(set) * each + 1]);
        a_.vmul(values[set], values[set], moments[index_of(set) * each]);
      }
      walker_.finish(std::move(values), spots);
    });
  }

  void normalize() { nest_.kind == Kind::softmax ? softmax() : standardize(); }

  Assembler& a_;
  const NestBlock& block_;
  const Nest& nest_;
  NestWalker walker_;
  std::vector<Loop> kept_, reduced_;
  Spots tile_;           // If the lanes are kept.
  int64_t stretch_ = 0;  // If the sets are spread.
  Xbyak::Reg64 totals_;
};

}  // namespace

std::size_t emit_rows(Assembler& a, const NestBlock& block) {
  return RowsEmitter(a, block).emit();
}

}  // namespace shapejit::x86
