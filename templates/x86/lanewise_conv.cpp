#include "templates/x86/lanewise_conv.hpp"

#include <algorithm>

#include "templates/x86/chains.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

class LanewiseEmitter {
 public:
  LanewiseEmitter(Assembler& assembler, const LanewiseRow& row)
      : a_(assembler),
        r_(row),
        run_(row.x.row_stride == 1 && row.x.column_stride != 1 ? 4 : 1),
        held_taps_(most_held_taps()) {
    const int64_t spare = std::max<int64_t>(run_ + 2 + row.group * held_taps_, 4);
    tile_ = even_part(row.columns.outputs, std::min<int64_t>(registers_of(a_.isa()) - spare, 16));
  }

  void emit() {
    auto steps = output_steps(r_.y.bytes_to(tile_, 0));
    steps.push_back({x_ptr_, r_.x.bytes_to(tile_ * r_.columns.stride, 0)});
    a_.with_register([&](const Xbyak::Reg64& spare) {
      y_ahead_ = spare;
      r_.columns.for_tiles(a_, tile_, steps,
                           [&](int64_t first, int64_t pixels) { convolve_tile(first, pixels); });
    });
  }

 private:
  /// Weights stay in registers if that leaves room for a good tile. A long row of them takes turns,
  /// where its pixels are cheap to load again.
  int64_t most_held_taps() const {
    const int64_t registers = a_.is_avx512() ? 13 : 4;
    if (r_.group * r_.columns.taps <= registers) return r_.columns.taps;
    const bool takes_turns = r_.group == 1 && run_ == 1 && r_.columns.dilation == 1;
    return takes_turns ? even_part(r_.columns.taps, registers) : 0;
  }

  std::vector<Step> output_steps(int64_t bytes) const {
    std::vector<Step> steps = {{y_ptr_, bytes}};
    if (r_.epilogue.residual) steps.push_back({residual_ptr_, bytes});
    return steps;
  }

  void convolve_tile(int64_t first, int64_t pixels) {
    auto steps = output_steps(r_.y.bytes_to(0, a_.lanes()));
    steps.push_back({x_ptr_, r_.x.bytes_to(0, a_.lanes())});
    steps.push_back({w_ptr_, r_.w_vector_bytes});
    if (r_.epilogue.bias) steps.push_back({bias_ptr_, a_.vector_bytes()});
    if (r_.fetched_rows > 0) {
      a_.mov(x_ahead_, x_ptr_);
      a_.mov(y_ahead_, y_ptr_);
      steps.push_back({x_ahead_, pixels * r_.columns.stride * a_.vector_bytes()});
      steps.push_back({y_ahead_, pixels * a_.vector_bytes()});
    }
    a_.for_parts(r_.channels, a_.lanes(), steps, [&](int64_t channels) {
      if (r_.fetched_rows > 0) prefetch(first, pixels);
      std::vector<Vector> sums;
      for (int64_t pixel = 0; pixel < pixels; ++pixel) sums.push_back(a_.zeros());
      add_window(sums, first, static_cast<int>(channels));
      const Destination corner{{y_ptr_}, {bias_ptr_}, {residual_ptr_}, r_.y};
      apply_epilogue(a_, r_.epilogue, std::move(sums), corner.at(r_.y.bytes_to(first, 0), 0),
                     static_cast<int>(channels));
    });
  }

  /// A tile goes across its pixels for each vector, which no prefetcher follows. So each vector
  /// fetches its share of a later tile, in the order of the addresses.
  void prefetch(int64_t first, int64_t pixels) {
    constexpr int64_t kLeastAhead = 2048;
    const int64_t later = first + std::max(pixels, ceil_div(kLeastAhead, r_.y.bytes_to(1, 0)));
    const auto fetch = [&](const Pointer& from, int64_t vectors) {
      for (int64_t byte = 0; byte < vectors * a_.vector_bytes(); byte += kCacheLine)
        a_.prefetcht0(a_.at(from + byte));
    };
    const int64_t left = r_.x.bytes_to(r_.columns.pixel_of(later, r_.columns.taps - 1), 0) +
                         (r_.tap_slices.count - 1) * r_.tap_slices.x_bytes;
    for (int64_t row = r_.tap_rows - r_.fetched_rows; row < r_.tap_rows; ++row)
      fetch({x_ahead_, row * r_.x_tap_row_bytes + left}, pixels * r_.columns.stride);
    fetch({y_ahead_, r_.y.bytes_to(later, 0)}, pixels);
  }

  void add_window(const std::vector<Vector>& sums, int64_t first, int channels) {
    const int64_t row_terms = r_.group * r_.columns.taps;
    const auto add_row = [&](Chains& chains) {
      chains.make_room(row_terms);
      const int64_t taps = r_.columns.taps;
      const int64_t turn = held_taps_ > 0 ? held_taps_ : taps;
      for (int64_t tap = 0; tap < taps; tap += turn)
        add_taps(sums, first, channels, {tap, std::min(tap + turn, taps)});
    };
    const auto& slices = r_.tap_slices;
    Chains::emit(
        a_, {sums.begin(), sums.end()}, slices.count * r_.tap_rows * row_terms,
        [&](Chains& chains) {
          a_.repeat(slices.count, {{x_ptr_, slices.x_bytes}, {w_ptr_, slices.w_bytes}}, [&] {
            a_.repeat(r_.tap_rows,
                      {{x_ptr_, r_.x_tap_row_bytes}, {w_ptr_, row_terms * a_.vector_bytes()}},
                      [&] { add_row(chains); });
          });
        });
  }

  /// The input pixels that a tile reads for these taps, in order.
  std::vector<int64_t> columns_read(int64_t first, int64_t pixels, Range taps) const {
    std::vector<int64_t> columns;
    for (int64_t i = 0; i < pixels * taps.size(); ++i) {
      const int64_t column =
          r_.columns.pixel_of(first + i / taps.size(), taps.begin + i % taps.size());
      if (column >= 0 && column < r_.columns.extent) columns.push_back(column);
    }
    std::ranges::sort(columns);
    columns.erase(std::ranges::unique(columns).begin(), columns.end());
    return columns;
  }

  int64_t weight_offset(int64_t member, int64_t tap) const {
    return (member * r_.columns.taps + tap) * a_.vector_bytes();
  }

  /// Of one tap row.
  void add_taps(const std::vector<Vector>& sums, int64_t first, int channels, Range taps) {
    const std::vector<int64_t> columns = columns_read(first, std::ssize(sums), taps);
    if (columns.empty()) return;
    std::vector<Vector> weights;
    for (int64_t i = 0; held_taps_ > 0 && i < r_.group * taps.size(); ++i) {
      weights.push_back(load_contiguous(
          a_, {w_ptr_, weight_offset(i / taps.size(), taps.begin + i % taps.size())}, a_.lanes()));
    }
    for (std::size_t i = 0; i < columns.size();) {
      int count = 1;
      while (count < run_ && i + count < columns.size() && columns[i + count] == columns[i] + count)
        ++count;
      for (const Vector& pixel :
           load_rows(a_, {x_ptr_, r_.x.bytes_to(columns[i], 0)}, r_.x, count, channels)) {
        add_pixel(sums, weights, taps, pixel, columns[i++] - r_.columns.pixel_of(first, 0));
      }
    }
  }

  /// `distance` is from the tile's first tap.
  void add_pixel(const std::vector<Vector>& sums, const std::vector<Vector>& weights, Range taps,
                 const Vector& pixel, int64_t distance) {
    for (int member = 0; member < r_.group; ++member) {
      const Vector shuffled = r_.group > 1 ? spread(pixel, member) : Vector();
      const Vector& input = r_.group > 1 ? shuffled : pixel;
      for (int64_t tap = taps.begin; tap < taps.end; ++tap) {
        const int64_t span = distance - tap * r_.columns.dilation;
        if (span < 0 || span % r_.columns.stride != 0 ||
            span / r_.columns.stride >= std::ssize(sums))
          continue;
        const Vector& sum = sums[span / r_.columns.stride];
        if (held_taps_ > 0) {
          a_.vfmadd231ps(sum, input, weights[member * taps.size() + tap - taps.begin]);
        } else {
          a_.vfmadd231ps(sum, input, a_.at({w_ptr_, weight_offset(member, tap)}));
        }
      }
    }
  }

  /// Gives every lane the channel number `member` of its own group.
  Vector spread(const Vector& pixel, int member) {
    std::vector<std::uint32_t> sources(a_.lanes());
    for (int lane = 0; lane < a_.lanes(); ++lane)
      sources[lane] = lane / r_.group * r_.group + member;
    Vector result = a_.vector();
    if (r_.group <= 4) {
      a_.vshufps(result, pixel, pixel,
                 sources[0] | sources[1] << 2 | sources[2] << 4 | sources[3] << 6);
    } else {
      a_.vmovups(result, a_.constant_words(sources));
      a_.vpermps(result, result, pixel);
    }
    return result;
  }

  Assembler& a_;
  const LanewiseRow& r_;
  int run_;            // Pixels loaded together: four if that takes a transposition.
  int64_t held_taps_;  // Those whose weights are in registers at once; 0 if none are.
  int64_t tile_;
  Xbyak::Reg64 x_ptr_ = a_.rdi;
  Xbyak::Reg64 w_ptr_ = a_.rsi;
  Xbyak::Reg64 y_ptr_ = a_.rdx;
  Xbyak::Reg64 bias_ptr_ = a_.rcx;
  Xbyak::Reg64 residual_ptr_ = a_.r8;
  Xbyak::Reg64 x_ahead_ = a_.r9;
  Xbyak::Reg64 y_ahead_;
};

}  // namespace

std::size_t emit_lanewise_row(Assembler& a, const LanewiseRow& row) {
  return a.function([&] { LanewiseEmitter(a, row).emit(); });
}

}  // namespace shapejit::x86
