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
        // Weights stay in registers for a tap row if that leaves room for a good tile.
        holds_weights_(row.group * row.columns.taps <= (assembler.is_avx512() ? 13 : 4)) {
    const int64_t spare =
        std::max<int64_t>(run_ + 2 + (holds_weights_ ? row.group * row.columns.taps : 0), 4);
    tile_ = even_part(row.columns.outputs, std::min<int64_t>(registers_of(a_.isa()) - spare, 16));
  }

  void emit() {
    auto steps = output_steps(r_.y.bytes_to(tile_, 0));
    steps.push_back({x_ptr_, r_.x.bytes_to(tile_ * r_.columns.stride, 0)});
    r_.columns.for_tiles(a_, tile_, steps,
                         [&](int64_t first, int64_t pixels) { convolve_tile(first, pixels); });
  }

 private:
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
    a_.for_parts(r_.channels, a_.lanes(), steps, [&](int64_t channels) {
      std::vector<Vector> sums;
      for (int64_t pixel = 0; pixel < pixels; ++pixel) sums.push_back(a_.zeros());
      add_window(sums, first, static_cast<int>(channels));
      const Destination corner{{y_ptr_}, {bias_ptr_}, {residual_ptr_}, r_.y};
      apply_epilogue(a_, r_.epilogue, std::move(sums), corner.at(r_.y.bytes_to(first, 0), 0),
                     static_cast<int>(channels));
    });
  }

  void add_window(const std::vector<Vector>& sums, int64_t first, int channels) {
    const int64_t row_terms = r_.group * r_.columns.taps;
    Chains::emit(a_, {sums.begin(), sums.end()}, r_.tap_rows * row_terms, [&](Chains& chains) {
      a_.repeat(r_.tap_rows,
                {{x_ptr_, r_.x_tap_row_bytes}, {w_ptr_, row_terms * a_.vector_bytes()}}, [&] {
                  chains.make_room(row_terms);
                  add_tap_row(sums, first, channels);
                });
    });
  }

  /// The input pixels that a tile reads, in order.
  std::vector<int64_t> columns_read(int64_t first, int64_t pixels) const {
    std::vector<int64_t> columns;
    for (int64_t i = 0; i < pixels * r_.columns.taps; ++i) {
      const int64_t column = r_.columns.pixel_of(first + i / r_.columns.taps, i % r_.columns.taps);
      if (column >= 0 && column < r_.columns.extent) columns.push_back(column);
    }
    std::ranges::sort(columns);
    columns.erase(std::ranges::unique(columns).begin(), columns.end());
    return columns;
  }

  void add_tap_row(const std::vector<Vector>& sums, int64_t first, int channels) {
    std::vector<Vector> weights;
    for (int64_t i = 0; holds_weights_ && i < r_.group * r_.columns.taps; ++i) {
      weights.push_back(load_contiguous(a_, {w_ptr_, i * a_.vector_bytes()}, a_.lanes()));
    }
    const std::vector<int64_t> columns = columns_read(first, std::ssize(sums));
    for (std::size_t i = 0; i < columns.size();) {
      int count = 1;
      while (count < run_ && i + count < columns.size() && columns[i + count] == columns[i] + count)
        ++count;
      for (const Vector& pixel :
           load_rows(a_, {x_ptr_, r_.x.bytes_to(columns[i], 0)}, r_.x, count, channels)) {
        add_pixel(sums, weights, pixel, columns[i++] - r_.columns.pixel_of(first, 0));
      }
    }
  }

  /// `distance` is from the tile's first tap.
  void add_pixel(const std::vector<Vector>& sums, const std::vector<Vector>& weights,
                 const Vector& pixel, int64_t distance) {
    for (int member = 0; member < r_.group; ++member) {
      const Vector shuffled = r_.group > 1 ? spread(pixel, member) : Vector();
      const Vector& input = r_.group > 1 ? shuffled : pixel;
      for (int64_t tap = 0; tap < r_.columns.taps; ++tap) {
        const int64_t span = distance - tap * r_.columns.dilation;
        if (span < 0 || span % r_.columns.stride != 0 ||
            span / r_.columns.stride >= std::ssize(sums))
          continue;
        const int64_t weight = member * r_.columns.taps + tap;
        if (holds_weights_) {
          a_.vfmadd231ps(sums[span / r_.columns.stride], input, weights[weight]);
        } else {
          a_.vfmadd231ps(sums[span / r_.columns.stride], input,
                         a_.at({w_ptr_, weight * a_.vector_bytes()}));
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
  int run_;  // Pixels loaded together: four if that takes a transposition.
  bool holds_weights_;
  int64_t tile_;
  Xbyak::Reg64 x_ptr_ = a_.rdi;
  Xbyak::Reg64 w_ptr_ = a_.rsi;
  Xbyak::Reg64 y_ptr_ = a_.rdx;
  Xbyak::Reg64 bias_ptr_ = a_.rcx;
  Xbyak::Reg64 residual_ptr_ = a_.r8;
};

}  // namespace

std::size_t emit_lanewise_row(Assembler& a, const LanewiseRow& row) {
  return a.function([&] { LanewiseEmitter(a, row).emit(); });
}

}  // namespace shapejit::x86
