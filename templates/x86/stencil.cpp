#include "templates/x86/stencil.hpp"

#include <map>

#include "templates/x86/chains.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

class StencilEmitter {
 public:
  StencilEmitter(Assembler& assembler, const Stencil& stencil) : a_(assembler), s_(stencil) {}

  void emit() {
    const int64_t tall = s_.tile_rows(a_.isa());
    const int64_t wide = s_.tile_vectors(a_.vector_type()) * a_.lanes();
    // With a stride, a load also takes the pixels after its last tap.
    SlidingAxis loaded = s_.columns;
    loaded.extent -= loaded.stride - 1;
    s_.rows.for_tiles(
        a_, tall, steps(tall * s_.rows.stride * s_.x_row_bytes, tall * s_.y_row_bytes),
        [&](int64_t top, int64_t rows) {
          loaded.for_tiles(a_, wide, steps(wide * loaded.stride * kFloatBytes, wide * kFloatBytes),
                           [&](int64_t left, int64_t columns) {
                             convolve({s_.rows.part(top, rows), s_.columns.part(left, columns),
                                       top * s_.y_row_bytes + left * kFloatBytes});
                           });
        });
  }

 private:
  struct Tile {
    SlidingAxis rows, columns;
    int64_t y_offset;
    std::vector<std::vector<Vector>> sums{};  ///< Indexed [vector][row].
  };

  std::vector<Step> steps(int64_t x_bytes, int64_t y_bytes) const {
    std::vector<Step> all = {{x_ptr_, x_bytes}, {y_ptr_, y_bytes}};
    if (s_.epilogue.residual) all.push_back({residual_ptr_, y_bytes});
    return all;
  }

  int columns_in(const Tile& tile, int64_t vector) const {
    return static_cast<int>(
        std::min<int64_t>(a_.lanes(), tile.columns.outputs - vector * a_.lanes()));
  }

  void convolve(Tile tile) {
    std::vector<Xbyak::Ymm> all;
    tile.sums.resize(ceil_div(tile.columns.outputs, a_.lanes()));
    for (auto& rows : tile.sums) {
      for (int64_t row = 0; row < tile.rows.outputs; ++row)
        all.push_back(rows.emplace_back(a_.zeros()));
    }
    if (s_.looks_ahead) prefetch_output(tile);
    const int64_t taps = s_.rows.taps * s_.columns.taps;
    Chains::emit(a_, all, s_.channels * taps, [&](Chains& chains) {
      a_.repeat(s_.channels, {{x_ptr_, s_.x_channel_bytes}, {w_ptr_, taps * kFloatBytes}}, [&] {
        if (s_.looks_ahead) prefetch_input(tile);
        add_window(tile, chains);
      });
    });
    store(tile);
  }

  /// A tile's width of one row, as far ahead as the next row of tiles, or further along one row.
  void prefetch(const Pointer& row, int64_t bytes, int64_t tile_bytes) {
    constexpr int64_t kLeastAhead = 2048;
    constexpr int64_t kMostAheadInL1 = 8192;
    const int64_t ahead = std::max(s_.rows.outputs > 1 ? tile_bytes : 0, kLeastAhead);
    for (int64_t byte = 0; byte < bytes; byte += kCacheLine) {
      const Xbyak::Address line = a_.at(row + (ahead + byte));
      ahead <= kMostAheadInL1 ? a_.prefetcht0(line) : a_.prefetcht1(line);
    }
  }

  void prefetch_output(const Tile& tile) {
    for (int64_t row = 0; row < tile.rows.outputs; ++row) {
      prefetch({y_ptr_, tile.y_offset + row * s_.y_row_bytes}, tile.columns.outputs * kFloatBytes,
               tile.rows.outputs * s_.y_row_bytes);
    }
  }

  /// Each output row brings a stride of rows that no earlier one has read.
  void prefetch_input(const Tile& tile) {
    const SlidingAxis& rows = tile.rows;
    const int64_t left = std::max<int64_t>(tile.columns.pixel_of(0, 0), 0) * kFloatBytes;
    for (int64_t row = 0; row < rows.outputs; ++row) {
      for (int64_t tap = std::max<int64_t>(rows.taps - rows.stride, 0); tap < rows.taps; ++tap) {
        prefetch({x_ptr_, rows.pixel_of(row, tap) * s_.x_row_bytes + left},
                 tile.columns.outputs * tile.columns.stride * kFloatBytes,
                 rows.outputs * rows.stride * s_.x_row_bytes);
      }
    }
  }

  /// Tap columns that need the same masks share a loop, which keeps a large kernel's code small.
  void add_window(const Tile& tile, Chains& chains) {
    constexpr int64_t kWrittenOutTaps = 15;
    const SlidingAxis& columns = tile.columns;
    const auto is_whole = [&](int64_t tap) {
      return tap < columns.taps && columns.outputs_inside(tap).size() == columns.outputs &&
             s_.rows.taps * columns.taps > kWrittenOutTaps &&
             columns.pixel_of(columns.outputs, tap) <= columns.extent;
    };
    const int64_t turn = ceil_div(3, s_.rows.taps);
    for (int64_t first = 0; first < columns.taps;) {
      int64_t count = 1;
      while (is_whole(first) && is_whole(first + count)) ++count;
      a_.for_parts(count, turn,
                   {{x_ptr_, turn * columns.dilation * kFloatBytes},
                    {w_ptr_, turn * s_.rows.taps * kFloatBytes}},
                   [&](int64_t taps) {
                     chains.make_room(taps * s_.rows.taps);
                     for (int64_t tap = first; tap < first + taps; ++tap) add_tap_column(tile, tap);
                   });
      first += count;
    }
  }

  void add_tap_column(const Tile& tile, int64_t tap_column) {
    constexpr int kForLoading = 3;
    if (tile.columns.outputs_inside(tap_column).size() == 0) return;
    const int64_t held = even_part(s_.rows.taps, a_.free_vectors() - kForLoading);
    for (int64_t first = 0; first < s_.rows.taps; first += held)
      add_taps(tile, {first, std::min(first + held, s_.rows.taps)}, tap_column);
  }

  void add_taps(const Tile& tile, Range tap_rows, int64_t tap_column) {
    struct Use {
      int64_t row;
      Xbyak::Ymm weight;
    };
    std::vector<Vector> weights;
    std::map<int64_t, std::vector<Use>> by_input_row;
    for (int64_t tap = tap_rows.begin; tap < tap_rows.end; ++tap) {
      const Range rows = tile.rows.outputs_inside(tap);
      if (rows.size() == 0) continue;
      a_.vbroadcast(weights.emplace_back(a_.vector()),
                    a_.at({w_ptr_, (tap_column * s_.rows.taps + tap) * kFloatBytes}));
      for (int64_t row = rows.begin; row < rows.end; ++row)
        by_input_row[tile.rows.pixel_of(row, tap)].push_back({row, weights.back()});
    }
    for (int64_t v = 0; v < std::ssize(tile.sums); ++v) {
      const int64_t first = tile.columns.pixel_of(v * a_.lanes(), tap_column);
      const Range wanted{
          std::max<int64_t>(first, 0),
          std::min(first + columns_in(tile, v) * s_.columns.stride, s_.columns.extent)};
      for (const auto& [input_row, uses] : by_input_row) {
        const Vector pixels =
            load_every(s_.columns.stride, {x_ptr_, input_row * s_.x_row_bytes}, first, wanted);
        for (const Use& use : uses) a_.vfmadd231ps(tile.sums[v][use.row], pixels, use.weight);
      }
    }
  }

  /// Every so many pixels of a row from `first` on, in the order of lane_order(). Those that are
  /// not wanted are zero.
  Vector load_every(int64_t stride, const Pointer& row, int64_t first, Range wanted) {
    if (stride == 1) {
      const Range lanes = Range::inside(first - wanted.begin, 1, a_.lanes(), wanted.size());
      return load_lanes(a_, row + first * kFloatBytes, static_cast<int>(lanes.begin),
                        static_cast<int>(lanes.end));
    }
    constexpr int kEvenLanes = 0x88;
    Vector low = load_every(stride / 2, row, first, wanted);
    a_.vshufps(low, low, load_every(stride / 2, row, first + stride / 2 * a_.lanes(), wanted),
               kEvenLanes);
    return low;
  }

  /// The lane of each output. Shuffles stay within 128 bits, so the stride's vectors take turns.
  std::vector<std::uint32_t> lane_order() const {
    const int64_t stride = s_.columns.stride;
    std::vector<std::uint32_t> lanes;
    for (int64_t pixel = 0; pixel < stride * a_.lanes(); pixel += stride)
      lanes.push_back(pixel % a_.lanes() / 4 * 4 + (pixel / a_.lanes() * 4 + pixel % 4) / stride);
    return lanes;
  }

  void store(Tile& tile) {
    Epilogue rest = s_.epilogue;
    rest.bias = false;
    const Destination corner{{y_ptr_}, {}, {residual_ptr_}, {s_.y_row_bytes / kFloatBytes}};
    for (int64_t v = 0; v < std::ssize(tile.sums); ++v) {
      if (s_.columns.stride > 1) {
        const Vector order = a_.vector();
        a_.vmovups(order, a_.constant_words(lane_order()));
        for (const Vector& sum : tile.sums[v]) a_.vpermps(sum, order, sum);
      }
      if (s_.epilogue.bias) {
        const Vector bias = a_.vector();
        a_.vbroadcast(bias, a_.at({bias_ptr_}));
        for (const Vector& sum : tile.sums[v]) a_.vaddps(sum, sum, bias);
      }
      apply_epilogue(a_, rest, std::move(tile.sums[v]),
                     corner.at(tile.y_offset + v * a_.vector_bytes(), 0), columns_in(tile, v));
    }
  }

  Assembler& a_;
  const Stencil& s_;
  Xbyak::Reg64 x_ptr_ = a_.rdi;
  Xbyak::Reg64 w_ptr_ = a_.rsi;
  Xbyak::Reg64 y_ptr_ = a_.rdx;
  Xbyak::Reg64 bias_ptr_ = a_.rcx;
  Xbyak::Reg64 residual_ptr_ = a_.r8;
};

}  // namespace

std::size_t emit_stencil(Assembler& a, const Stencil& stencil) {
  return a.function([&] { StencilEmitter(a, stencil).emit(); });
}

}  // namespace shapejit::x86
