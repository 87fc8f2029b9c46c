#include "templates/x86/dots.hpp"

#include "templates/x86/chains.hpp"
#include "templates/x86/conversions.hpp"

namespace shapejit::x86 {
namespace {

/// Enough to hide a multiplication's latency.
constexpr int64_t kLeastSums = 8;

class DotsEmitter {
 public:
  DotsEmitter(Assembler& assembler, const Dots& dots) : a_(assembler), d_(dots) {}

  void emit() {
    const int64_t tall = even_part(d_.rows, Dots::tile_rows(a_.isa(), d_.vectors));
    const int64_t wide = Dots::tile_vectors(a_.isa(), d_.vectors);
    a_.for_parts(
        d_.rows, tall, {{matrix_ptr_, tall * d_.row_bytes}, {sums_ptr_, tall * lane_bytes_}},
        [&](int64_t rows) {
          a_.for_parts(d_.vectors, wide,
                       {{vectors_ptr_, wide * d_.vector_bytes}, {sums_ptr_, wide * d_.sums_bytes}},
                       [&](int64_t vectors) { multiply_tile(rows, vectors); });
        });
  }

 private:
  /// A tile with few sums takes several parts of the reduction at a turn, each into sums of its
  /// own.
  void multiply_tile(int64_t rows, int64_t vectors) {
    const int64_t count = rows * vectors;
    const int64_t parts =
        std::clamp<int64_t>(std::min(kLeastSums / count, d_.depth / a_.lanes() / 4), 1, 4);
    const int64_t turns = d_.depth / a_.lanes() / parts;
    const int64_t turn_bytes = (d_.splits_rows ? 1 : parts) * a_.vector_bytes();
    std::vector<Vector> sums;
    for (int64_t i = 0; i < parts * count; ++i) sums.push_back(a_.zeros());
    Chains::emit(a_, {sums.begin(), sums.end()}, turns, [&](Chains& chains) {
      a_.repeat(
          turns,
          {{vectors_ptr_, turn_bytes}, {matrix_ptr_, turn_bytes / lane_bytes_ * matrix_bytes_}},
          [&] {
            chains.make_room(1);
            for (int64_t part = 0; part < parts; ++part)
              multiply(std::span(sums).subspan(part * count, count), vectors,
                       part * (d_.splits_rows ? turns : 1) * a_.lanes());
          });
    });
    for (int64_t step = parts * turns * a_.lanes(); step < d_.depth; step += a_.lanes())
      multiply(std::span(sums).first(count), vectors, step);
    for (int64_t i = count; i < parts * count; ++i)
      a_.vadd(sums[i % count], sums[i % count], sums[i]);
    const int64_t together = 16 / lane_bytes_;
    for (int64_t v = 0; v < vectors; ++v) {
      for (int64_t first = 0; first < rows; first += together) {
        std::vector<Vector> neighbours;
        for (int64_t row = first; row < std::min(first + together, rows); ++row)
          neighbours.push_back(std::move(sums[row * vectors + v]));
        add_lanes_to(std::move(neighbours), {sums_ptr_, v * d_.sums_bytes + first * lane_bytes_});
      }
    }
  }

  /// One register's worth of the reduction, from `step` on. The sums are [row][vector].
  void multiply(std::span<const Vector> sums, int64_t vectors, int64_t step) {
    const int count = static_cast<int>(std::min<int64_t>(a_.lanes(), d_.depth - step));
    std::vector<Vector> factors;
    for (int64_t v = 0; v < vectors; ++v)
      factors.push_back(
          load_contiguous(a_, {vectors_ptr_, v * d_.vector_bytes + step * lane_bytes_}, count));
    for (int64_t row = 0; row < std::ssize(sums) / vectors; ++row) {
      const Pointer from{matrix_ptr_, row * d_.row_bytes + step * matrix_bytes_};
      const bool starts_line = d_.splits_rows || step * matrix_bytes_ % kCacheLine == 0;
      if (d_.lookahead_bytes != 0 && starts_line) a_.prefetcht0(a_.at(from + d_.lookahead_bytes));
      if (!d_.halves && vectors == 1 && count == a_.lanes()) {
        a_.vfmadd231(sums[row], factors[0], a_.at(from));
        continue;
      }
      const Vector piece = d_.halves ? load_as_floats(a_, {from, 1, count, *d_.halves})
                                     : load_contiguous(a_, from, count);
      for (int64_t v = 0; v < vectors; ++v)
        a_.vfmadd231(sums[row * vectors + v], piece, factors[v]);
    }
  }

  /// Leaves in each 128 bits of `left` the sums of its own halves and of `right`'s, interleaved in
  /// pieces of 4 or 8 bytes.
  void add_halves(const Vector& left, const Vector& right, bool is_wide) {
    const Vector low = a_.vector();
    is_wide ? a_.vunpcklpd(low, left, right) : a_.vunpcklps(low, left, right);
    is_wide ? a_.vunpckhpd(left, left, right) : a_.vunpckhps(left, left, right);
    a_.vadd(left, left, low);
  }

  /// For as many rows as 128 bits have lanes, which share their shuffles.
  void add_lanes_to(std::vector<Vector> rows, const Pointer& to) {
    const int count = static_cast<int>(rows.size());
    const Vector& sum = rows.front();
    add_halves(sum, rows[count > 1 ? 1 : 0], a_.is_f64());
    if (count > 2) add_halves(rows[2], rows.back(), false);
    if (!a_.is_f64()) add_halves(sum, rows[count > 2 ? 2 : 0], true);
    rows.resize(1);
    const Vector other = a_.vector();
    if (a_.vector_bytes() == 64) {
      a_.vextractf32x8(other.low256(), Xbyak::Zmm(sum.getIdx()), 1);
      a_.vadd(sum.low256(), sum.low256(), other.low256());
    }
    a_.is_avx512() ? a_.vextractf32x4(other.low128(), sum.low256(), 1)
                   : a_.vextractf128(other.low128(), sum.low256(), 1);
    a_.vadd(sum.low128(), sum.low128(), other.low128());
    a_.vadd(sum.low128(), sum.low128(), load_contiguous(a_, to, count).low128());
    store_rows(a_, std::move(rows), to, {.element_bytes = lane_bytes_}, count);
  }

  Assembler& a_;
  const Dots& d_;
  int64_t lane_bytes_ = a_.vector_type().lane_bytes;
  int64_t matrix_bytes_ = d_.halves ? size_of(*d_.halves) : lane_bytes_;
  Xbyak::Reg64 vectors_ptr_ = a_.rdi;
  Xbyak::Reg64 matrix_ptr_ = a_.rsi;
  Xbyak::Reg64 sums_ptr_ = a_.rdx;
};

}  // namespace

std::size_t emit_dots(Assembler& a, const Dots& dots) {
  return a.function([&] { DotsEmitter(a, dots).emit(); });
}

}  // namespace shapejit::x86
