#include "templates/x86/micro_kernel.hpp"

#include <algorithm>

#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

constexpr int64_t kCacheLine = 64;
/// Steps in one turn of the innermost loop: enough to hide its overhead, few for the micro-op
/// cache.
constexpr int64_t kUnrolledSteps = 8;
/// A loop this short is written out, as its exit would be mispredicted.
constexpr int64_t kStraightSteps = 24;

class ProductEmitter {
 public:
  ProductEmitter(Assembler& assembler, const Product& product)
      : a_(assembler), p_(product), panel_(int64_t{product.panel_vectors} * assembler.lanes()) {}

  void emit() {
    auto steps = output_steps(p_.c.bytes_to(0, panel_));
    steps.push_back({b_ptr_, p_.b_panel_stride * kFloatBytes});
    if (p_.epilogue.bias) steps.push_back({bias_ptr_, panel_ * kFloatBytes});
    a_.for_parts(p_.columns, panel_, steps, [&](int64_t columns) { multiply_panel(columns); });
  }

 private:
  struct Tile {
    int64_t lines, rows, columns;
    /// Indexed [line][vector][row].
    std::vector<std::vector<std::vector<Vector>>> sums{};
  };

  std::vector<Step> output_steps(int64_t bytes) const {
    std::vector<Step> steps = {{c_ptr_, bytes}};
    if (p_.epilogue.residual) steps.push_back({residual_ptr_, bytes});
    return steps;
  }

  int vectors_for(int64_t columns) const { return static_cast<int>(ceil_div(columns, a_.lanes())); }

  int columns_in(const Tile& tile, int vector) const {
    return static_cast<int>(
        std::min<int64_t>(a_.lanes(), tile.columns - int64_t{vector} * a_.lanes()));
  }

  /// Tiles are as even as can be, since a small one cannot hide the latency of its FMAs.
  void multiply_panel(int64_t columns) {
    const int64_t most = max_tile_rows(a_.isa(), vectors_for(columns));
    const int64_t row_tiles = ceil_div(p_.rows, most);
    const int64_t tile_rows = ceil_div(p_.rows, row_tiles);
    const int64_t line_tiles = ceil_div(p_.lines, most / tile_rows);
    const int64_t tile_lines = ceil_div(p_.lines, line_tiles);
    tiles_per_panel_ = row_tiles * line_tiles;
    if (p_.prefetch_b) a_.lea(next_panel_ptr_, a_.at({b_ptr_, p_.b_panel_stride * kFloatBytes}));

    auto line_steps = output_steps(tile_lines * p_.c_line_stride * kFloatBytes);
    line_steps.push_back({a_ptr_, tile_lines * p_.a_line_stride * kFloatBytes});
    auto row_steps = output_steps(p_.c.bytes_to(tile_rows, 0));
    row_steps.push_back({a_ptr_, p_.a.bytes_to(tile_rows, 0)});
    a_.for_parts(p_.lines, tile_lines, line_steps, [&](int64_t lines) {
      a_.for_parts(p_.rows, tile_rows, row_steps, [&](int64_t rows) {
        Tile tile{lines, rows, columns};
        clear_accumulators(tile);
        reduce_over_taps(tile, 0, {a_ptr_}, {b_ptr_});
        store_accumulators(tile);
      });
    });
  }

  void clear_accumulators(Tile& tile) {
    tile.sums.resize(tile.lines);
    for (auto& line : tile.sums) {
      line.resize(vectors_for(tile.columns));
      for (auto& rows : line) {
        for (int64_t row = 0; row < tile.rows; ++row) rows.push_back(a_.zeros());
      }
    }
  }

  void reduce_over_taps(const Tile& tile, std::size_t level, const Pointer& a, const Pointer& b) {
    if (level == p_.taps.size()) {
      reduce_over_depth(tile, a, b);
      return;
    }
    int64_t inner_steps = p_.depth;
    for (std::size_t i = level + 1; i < p_.taps.size(); ++i) inner_steps *= p_.taps[i].count;
    const int64_t count = p_.taps[level].count;
    const int64_t a_bytes = p_.taps[level].a_stride * kFloatBytes;
    const int64_t b_bytes = inner_steps * p_.b_row_stride * kFloatBytes;
    const int64_t unrolled = count * inner_steps <= kStraightSteps
                                 ? count
                                 : std::max<int64_t>(kUnrolledSteps / inner_steps, 1);
    a_.for_parts(count, unrolled, {{a_ptr_, unrolled * a_bytes}, {b_ptr_, unrolled * b_bytes}},
                 [&](int64_t taps) {
                   for (int64_t tap = 0; tap < taps; ++tap) {
                     reduce_over_taps(tile, level + 1, a + tap * a_bytes, b + tap * b_bytes);
                   }
                 });
  }

  void reduce_over_depth(const Tile& tile, const Pointer& a, const Pointer& b) {
    const int64_t unrolled =
        p_.depth <= kStraightSteps ? p_.depth : std::max(kUnrolledSteps, p_.a.block);
    const int64_t b_bytes = p_.b_row_stride * kFloatBytes;
    a_.for_parts(
        p_.depth, unrolled, {{a_ptr_, p_.a.bytes_to(0, unrolled)}, {b_ptr_, unrolled * b_bytes}},
        [&](int64_t steps) {
          // The panel's tiles share the work of fetching the next one.
          const int64_t ahead = p_.prefetch_b ? ceil_div(steps * b_bytes, tiles_per_panel_) : 0;
          int64_t fetched = 0;
          for (int64_t step = 0; step < steps; ++step) {
            for (; fetched * steps < ahead * (step + 1); fetched += kCacheLine) {
              a_.prefetcht1(a_.at({next_panel_ptr_, fetched}));
            }
            multiply_step(tile, a + p_.a.bytes_to(0, step), b + step * b_bytes);
          }
          a_.advance(next_panel_ptr_, ahead);
        });
  }

  void multiply_step(const Tile& tile, const Pointer& a, const Pointer& b) {
    std::vector<Vector> b_row;
    for (int v = 0; v < vectors_for(tile.columns); ++v) {
      b_row.push_back(load_contiguous(a_, b + int64_t{v} * a_.vector_bytes(),
                                      p_.b_padded ? a_.lanes() : columns_in(tile, v)));
    }
    const Vector factor = a_.vector();
    for (int64_t line = 0; line < tile.lines; ++line) {
      const auto& sums = tile.sums[line];
      for (int64_t row = 0; row < tile.rows; ++row) {
        const Pointer element = a + line * p_.a_line_stride * kFloatBytes + p_.a.bytes_to(row, 0);
        if (a_.is_avx512() && b_row.size() == 1) {
          a_.vfmadd231ps(sums[0][row], b_row[0], a_.ptr_b[a_.address(element)]);
          continue;
        }
        a_.vbroadcastss(factor, a_.at(element));
        for (std::size_t v = 0; v < b_row.size(); ++v)
          a_.vfmadd231ps(sums[v][row], b_row[v], factor);
      }
    }
  }

  void store_accumulators(Tile& tile) {
    const Destination corner{{c_ptr_}, {bias_ptr_}, {residual_ptr_}, p_.c};
    for (int64_t line = 0; line < tile.lines; ++line) {
      for (int v = 0; v < vectors_for(tile.columns); ++v) {
        const int64_t column = int64_t{v} * a_.lanes();
        const int64_t bytes = line * p_.c_line_stride * kFloatBytes + p_.c.bytes_to(0, column);
        apply_epilogue(a_, p_.epilogue, std::move(tile.sums[line][v]), corner.at(bytes, column),
                       columns_in(tile, v));
      }
    }
  }

  Assembler& a_;
  const Product& p_;
  int64_t panel_;
  int64_t tiles_per_panel_ = 1;
  const Xbyak::Reg64 a_ptr_ = a_.rdi;
  const Xbyak::Reg64 b_ptr_ = a_.rsi;
  const Xbyak::Reg64 c_ptr_ = a_.rdx;
  const Xbyak::Reg64 bias_ptr_ = a_.rcx;
  const Xbyak::Reg64 residual_ptr_ = a_.r8;
  const Xbyak::Reg64 next_panel_ptr_ = a_.r9;
};

}  // namespace

std::size_t emit_product(Assembler& a, const Product& product) {
  return a.function([&] { ProductEmitter(a, product).emit(); });
}

}  // namespace shapejit::x86
