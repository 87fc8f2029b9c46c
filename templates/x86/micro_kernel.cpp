#include "templates/x86/micro_kernel.hpp"

#include <cstddef>
#include <span>

#include "templates/x86/chains.hpp"
#include "templates/x86/lane_pairs.hpp"
#include "templates/x86/vector_memory.hpp"

namespace shapejit::x86 {
namespace {

/// Steps in one turn of the innermost loop: enough to hide its overhead, few for the micro-op
/// cache.
constexpr int64_t kUnrolledSteps = 8;
constexpr int64_t kMultipliesOfABigTile = 16;  // Which needs only half as many.
/// A loop this short is written out.
constexpr int64_t kStraightSteps = 24;
constexpr int64_t kStraightMultiplies = 256;
/// Rows of a transposed B that are loaded together.
constexpr int64_t kTransposedSteps = 4;

class MicroKernelEmitter {
 public:
  MicroKernelEmitter(Assembler& assembler, const MicroKernel& product)
      : a_(assembler), p_(product), panel_(int64_t{product.panel_vectors} * assembler.lanes()) {}

  void emit() {
    const bool scales = p_.epilogue.requantize_to && p_.epilogue.requantize_to != DType::s32;
    const bool keeps_extra = p_.border || p_.next_b_row_bytes != 0;
    with_register_if(scales || keeps_extra, kept_ptr_, [&] {
      const int64_t panel_bytes = int64_t{p_.panel_vectors} * a_.vector_bytes();
      auto steps = output_steps(p_.c.bytes_to(0, panel_));
      steps.push_back({b_ptr_, p_.b_panel_bytes});
      if (p_.epilogue.bias && !p_.epilogue.bias_by_row) steps.push_back({bias_ptr_, panel_bytes});
      if (scales) {
        a_.mov(kept_ptr_, a_.at({extra_ptr_, offsetof(Requantization, w_scale)}));
        steps.push_back({kept_ptr_, panel_bytes});
      }
      if (keeps_extra) a_.mov(kept_ptr_, extra_ptr_);
      with_register_if(prefetches_b(), next_panel_ptr_, [&] {
        a_.for_parts(p_.columns, panel_, steps, [&](int64_t columns) { multiply_panel(columns); });
      });
    });
  }

 private:
  struct Tile {
    int64_t scanlines, rows, columns;
    int64_t first_row = 0;  ///< After the one that the registers point to.
    /// Indexed [scanline][vector][row]. Further sets of sums follow as if they were scanlines.
    std::vector<std::vector<std::vector<Vector>>> sums{};
    Chains* chains = nullptr;  ///< While the sums are being made.
  };

  void with_register_if(bool needed, Xbyak::Reg64& name, const std::function<void()>& body) {
    if (!needed) {
      body();
      return;
    }
    a_.with_register([&](const Xbyak::Reg64& taken) {
      name = taken;
      body();
    });
  }

  std::vector<Step> output_steps(int64_t bytes) const {
    std::vector<Step> steps = {{c_ptr_, bytes}};
    if (p_.epilogue.residual) steps.push_back({residual_ptr_, bytes});
    return steps;
  }

  /// With very few rows B is a plain stream, which the hardware fetches better unaided.
  bool streams_b() const { return p_.prefetch_b && p_.scanlines * p_.rows <= 3; }
  bool prefetches_b() const { return p_.prefetch_b && !streams_b(); }
  bool b_is_transposed() const { return p_.b.column_stride != 1; }
  int vectors_for(int64_t columns) const { return static_cast<int>(ceil_div(columns, a_.lanes())); }
  int columns_in(const Tile& tile, int vector) const {
    return static_cast<int>(
        std::min<int64_t>(a_.lanes(), tile.columns - int64_t{vector} * a_.lanes()));
  }

  /// Tiles are as even as can be, since a small one cannot hide the latency of its multiplications.
  void multiply_panel(int64_t columns) {
    const RowLayout layout(a_.vector_type(), p_.multiply, columns, p_.steps, may_fold());
    const int64_t most =
        b_is_transposed() ? registers_of(a_.isa()) - kTransposedSteps - 2 : layout.most_rows;
    const bool strips = p_.a_strip_rows != 0;
    const int64_t tile_rows = strips ? p_.a_strip_rows : even_part(p_.rows, most);
    const int64_t tile_scanlines = p_.border ? 1 : even_part(p_.scanlines, most / tile_rows);
    tiles_per_panel_ = ceil_div(p_.rows, tile_rows) * ceil_div(p_.scanlines, tile_scanlines);
    if (prefetches_b()) a_.lea(next_panel_ptr_, a_.at({b_ptr_, p_.b_panel_bytes}));
    if (prefetches_b() && p_.border)
      a_.add(next_panel_ptr_, a_.at({kept_ptr_, offsetof(ClippedScanline, fetched_from)}));

    auto scanline_steps = output_steps(tile_scanlines * p_.c_scanline_bytes);
    scanline_steps.push_back({a_ptr_, tile_scanlines * p_.a_scanline_bytes});
    auto row_steps = output_steps(p_.c.bytes_to(tile_rows, 0));
    row_steps.push_back({a_ptr_, strips ? p_.a_strip_bytes : p_.a.bytes_to(tile_rows, 0)});
    if (p_.epilogue.bias && p_.epilogue.bias_by_row)
      row_steps.push_back({bias_ptr_, tile_rows * p_.c.element_bytes});
    if (p_.border) {
      p_.border->for_tiles(a_, tile_rows, row_steps, [&](int64_t first, int64_t rows) {
        multiply_tile({1, rows, columns, first}, layout);
      });
      return;
    }
    a_.for_parts(p_.scanlines, tile_scanlines, scanline_steps, [&](int64_t scanlines) {
      a_.for_parts(p_.rows, tile_rows, row_steps,
                   [&](int64_t rows) { multiply_tile({scanlines, rows, columns}, layout); });
    });
  }

  void multiply_tile(Tile tile, const RowLayout& layout) {
    live_rows_ = {0, tile.rows};
    if (p_.prefetch_c) prefetch_output(tile);
    clear_accumulators(tile, layout.plain + layout.folded);
    if (layout.folded > 0) {
      reduce_folded(tile, layout);
    } else {
      in_chains(tile, [&] {
        p_.border ? reduce_within_border(tile, *p_.border)
                  : reduce_over_taps(tile, 0, {a_ptr_}, {b_ptr_});
      });
    }
    add_sets(tile);
    store_accumulators(tile);
    if (p_.next_b_row_bytes != 0) a_.advance(kept_ptr_, next_b_lines() * kCacheLine);
  }

  void prefetch_output(const Tile& tile) {
    const Pointer first{c_ptr_, p_.c.bytes_to(tile.first_row, 0) + p_.c_lookahead_bytes};
    for (int64_t scanline = 0; scanline < tile.scanlines; ++scanline)
      prefetch_rows(a_, first + scanline * p_.c_scanline_bytes, p_.c, tile.rows, tile.columns);
  }

  void clear_accumulators(Tile& tile, int per_row) {
    tile.sums.resize(tile.scanlines * p_.sum_sets);
    for (auto& scanline : tile.sums) {
      scanline.resize(per_row);
      for (auto& rows : scanline) {
        for (int64_t row = 0; row < tile.rows; ++row) rows.push_back(a_.zeros());
      }
    }
  }

  void add_sets(Tile& tile) {
    for (; std::ssize(tile.sums) > tile.scanlines; tile.sums.pop_back()) {
      const auto& last = tile.sums.back();
      const auto& first = tile.sums[(tile.sums.size() - 1) % tile.scanlines];
      for (std::size_t v = 0; v < last.size(); ++v) {
        for (int64_t row = 0; row < tile.rows; ++row)
          a_.vadd(first[v][row], first[v][row], last[v][row]);
      }
    }
  }

  void in_chains(Tile& tile, const std::function<void()>& reduce) {
    std::vector<Xbyak::Ymm> sums;
    for (const auto& scanline : tile.sums) {
      for (const auto& rows : scanline) sums.insert(sums.end(), rows.begin(), rows.end());
    }
    // Integers add exactly.
    int64_t rounded_terms = p_.multiply == Multiply::floats ? p_.steps : 0;
    for (const MicroKernel::Taps& taps : p_.taps) rounded_terms *= taps.count;
    Chains::emit(a_, sums, rounded_terms, [&](Chains& chains) {
      tile.chains = &chains;
      reduce();
    });
  }

  void reduce_over_taps(const Tile& tile, std::size_t level, const Pointer& a, const Pointer& b) {
    if (level == p_.taps.size()) {
      reduce_over_depth(tile, a, b);
      return;
    }
    int64_t inner_steps = p_.steps;
    for (std::size_t i = level + 1; i < p_.taps.size(); ++i) inner_steps *= p_.taps[i].count;
    const int64_t count = p_.taps[level].count;
    const int64_t a_bytes = p_.taps[level].a_bytes;
    const int64_t b_bytes = p_.b.bytes_to(inner_steps, 0);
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

  void reduce_within_border(const Tile& tile, const SlidingAxis& border) {
    const SlidingAxis own = border.part(tile.first_row, tile.rows);
    const Pointer a{a_ptr_, p_.a.bytes_to(tile.first_row, 0)};
    const int64_t tap_bytes = p_.b.bytes_to(p_.steps, 0);
    a_.repeat(a_.at({kept_ptr_, offsetof(ClippedScanline, outer_taps)}),
              {{a_ptr_, p_.taps[0].a_bytes}, {b_ptr_, own.taps * tap_bytes}}, [&] {
                if (own.interior().size() == tile.rows) {
                  reduce_over_taps(tile, 1, a, {b_ptr_});
                  return;
                }
                for (int64_t tap = 0; tap < own.taps; ++tap) {
                  live_rows_ = own.outputs_inside(tap);
                  if (live_rows_.size() > 0)
                    reduce_over_depth(tile, a + tap * p_.taps[1].a_bytes,
                                      {b_ptr_, tap * tap_bytes});
                }
              });
  }

  int64_t a_bytes_to(int64_t step) const {
    return p_.a.bytes_to(0, step * depth_per_step(p_.multiply));
  }

  /// Prefetchers keep only a few lines in flight for one stream, so parts of the reduction that lie
  /// pages apart take turns.
  void reduce_in_streams(const Tile& tile, const Pointer& a, const Pointer& b) {
    constexpr int64_t kStreams = 8;
    const int64_t part = p_.steps / kStreams / kUnrolledSteps * kUnrolledSteps;
    const int vectors = vectors_for(tile.columns);
    const auto multiply_from = [&](int64_t first, int64_t steps) {
      multiply_steps(tile, a + a_bytes_to(first), b + p_.b.bytes_to(first, 0), steps, vectors);
    };
    over_depth(tile, part, [&](int64_t steps) {
      for (int64_t step = 0; step < steps; ++step) {
        tile.chains->make_room(kStreams);
        for (int64_t stream = 0; stream < kStreams; ++stream)
          multiply_from(stream * part + step, 1);
      }
    });
    over_depth(tile, p_.steps - kStreams * part, [&](int64_t steps) {
      tile.chains->make_room(steps);
      multiply_from(kStreams * part, steps);
    });
  }

  void reduce_over_depth(const Tile& tile, const Pointer& a, const Pointer& b) {
    if (streams_b()) {
      reduce_in_streams(tile, a, b);
      return;
    }
    over_depth(tile, p_.steps, [&](int64_t steps) {
      tile.chains->make_room(steps);
      b_is_transposed() ? multiply_transposed(tile, a, b, steps)
                        : multiply_steps(tile, a, b, steps, vectors_for(tile.columns));
    });
  }

  void over_depth(const Tile& tile, int64_t steps, const std::function<void(int64_t)>& body) {
    const int64_t per_step = tile.scanlines * tile.rows * vectors_for(tile.columns);
    const bool straight = steps <= kStraightSteps && steps * per_step <= kStraightMultiplies;
    const int64_t turn = per_step >= kMultipliesOfABigTile ? kUnrolledSteps / 2 : kUnrolledSteps;
    const int64_t unrolled = straight ? steps : round_up(turn, p_.a.block);
    a_.for_parts(steps, unrolled,
                 {{a_ptr_, a_bytes_to(unrolled)},
                  {b_ptr_, p_.b.bytes_to(unrolled, 0)},
                  {kept_ptr_, unrolled * p_.next_b_row_bytes}},
                 [&](int64_t turn_steps) {
                   prefetch_factors(tile, turn_steps);
                   body(turn_steps);
                 });
  }

  /// What each tile fetches of each row of the next panel.
  int64_t next_b_lines() const {
    return ceil_div(int64_t{p_.panel_vectors} * a_.vector_bytes(), tiles_per_panel_ * kCacheLine);
  }

  void prefetch_factors(const Tile& tile, int64_t steps) {
    for (int64_t step = 0; p_.next_b_row_bytes != 0 && step < steps; ++step) {
      for (int64_t line = 0; line < next_b_lines(); ++line)
        a_.prefetcht1(a_.at({kept_ptr_, step * p_.next_b_row_bytes + line * kCacheLine}));
    }
    if (p_.a_lookahead_bytes == 0) return;
    for (const int64_t line : lines_of(p_.a, tile.rows, steps))
      a_.prefetcht1(a_.at({a_ptr_, line + p_.a_lookahead_bytes}));
  }

  bool may_fold() const {
    const bool pairs_adjoin = p_.a.column_stride == 1 || p_.a.block % 2 == 0;
    const bool one_tap =
        std::ranges::all_of(p_.taps, [](const MicroKernel::Taps& taps) { return taps.count == 1; });
    return pairs_adjoin && one_tap && !p_.border && !b_is_transposed() && p_.sum_sets == 1;
  }

  void reduce_folded(Tile& tile, const RowLayout& layout) {
    in_chains(tile, [&] {
      over_depth(tile, p_.steps / 2 * 2, [&](int64_t steps) {
        tile.chains->make_room(steps);
        multiply_steps(tile, {a_ptr_}, {b_ptr_}, steps, layout.plain);
        for (int64_t step = 0; step < steps; step += 2) multiply_two_steps(tile, layout, step);
      });
    });
    for (auto& scanline : tile.sums) unfold(a_, scanline, layout.plain);
    if (p_.steps % 2 == 1) {
      multiply_steps(tile, {a_ptr_, a_bytes_to(p_.steps - 1)},
                     {b_ptr_, p_.b.bytes_to(p_.steps - 1, 0)}, 1, vectors_for(tile.columns));
    }
  }

  void multiply_two_steps(const Tile& tile, const RowLayout& layout, int64_t step) {
    const int half = a_.lanes() / 2;
    std::vector<Vector> b_pairs;
    for (int64_t column = int64_t{layout.plain} * a_.lanes(); column < tile.columns;
         column += half) {
      const int count =
          p_.b_packed ? half : static_cast<int>(std::min<int64_t>(half, tile.columns - column));
      const auto load_row = [&](int64_t row) {
        return load_contiguous(a_, {b_ptr_, p_.b.bytes_to(row, column)}, count);
      };
      b_pairs.push_back(interleave_low_halves(a_, load_row(step), load_row(step + 1)));
    }
    for_each_row(tile, {a_ptr_, a_bytes_to(step)},
                 [&](const auto& sums, int64_t row, const Pointer& element) {
                   const Vector a_pair = broadcast_pair(a_, element);
                   for (int i = 0; i < layout.folded; ++i)
                     a_.vfmadd231(sums[layout.plain + i][row], b_pairs[i], a_pair);
                 });
  }

  /// A panel with few tiles waits for memory, which gives one core more in several streams.
  int64_t next_panel_streams() const {
    constexpr int64_t kMostStreams = 4;
    return p_.may_split_next_b ? std::max<int64_t>(kMostStreams / tiles_per_panel_, 1) : 1;
  }

  /// For the tile's first `vectors` vectors.
  void multiply_steps(const Tile& tile, const Pointer& a, const Pointer& b, int64_t steps,
                      int vectors) {
    // The panel's tiles share the work of fetching the next one.
    const int64_t streams = next_panel_streams();
    const int64_t ahead =
        prefetches_b() ? ceil_div(p_.b.bytes_to(steps, 0), tiles_per_panel_ * streams) : 0;
    const int64_t lines = ceil_div(ahead, kCacheLine) * streams;
    const int64_t stream_bytes = p_.b.bytes_to(p_.steps, 0) / streams;
    for (int64_t step = 0, line = 0; step < steps; ++step) {
      for (; line * steps < lines * (step + 1); ++line) {
        const Xbyak::Address next =
            a_.at({next_panel_ptr_, line % streams * stream_bytes + line / streams * kCacheLine});
        // Zen 5 draws more from memory with the first.
        host_family() == Family::zen5 ? a_.prefetcht0(next) : a_.prefetcht1(next);
      }
      std::vector<Vector> b_row;
      for (int64_t byte = 0;
           p_.b_lookahead_bytes != 0 && byte < int64_t{vectors} * a_.vector_bytes();
           byte += kCacheLine)
        a_.prefetcht0(a_.at(b + p_.b.bytes_to(step, 0) + byte + p_.b_lookahead_bytes));
      for (int v = 0; v < vectors; ++v) {
        b_row.push_back(load_contiguous(a_, b + p_.b.bytes_to(step, int64_t{v} * a_.lanes()),
                                        p_.b_packed ? a_.lanes() : columns_in(tile, v)));
      }
      live_set_ = step % p_.sum_sets;
      if (vectors > 0) multiply_step(tile, a + a_bytes_to(step), b_row);
    }
    a_.advance(next_panel_ptr_, ahead);
  }

  void multiply_transposed(const Tile& tile, const Pointer& a, const Pointer& b, int64_t steps) {
    for (int64_t step = 0; step < steps;) {
      const int count = static_cast<int>(std::min(kTransposedSteps, steps - step));
      for (const Vector& b_row :
           load_rows(a_, b + p_.b.bytes_to(step, 0), p_.b, count, columns_in(tile, 0))) {
        multiply_step(tile, a + a_bytes_to(step++), {&b_row, 1});
      }
    }
  }

  /// Calls visit(sums of the scanline, row, its element of A).
  template <class Visit>
  void for_each_row(const Tile& tile, const Pointer& a, const Visit& visit) {
    for (int64_t scanline = 0; scanline < tile.scanlines; ++scanline) {
      for (int64_t row = live_rows_.begin; row < live_rows_.end; ++row)
        visit(tile.sums[live_set_ * tile.scanlines + scanline], row,
              a + scanline * p_.a_scanline_bytes + p_.a.bytes_to(row, 0));
    }
  }

  void multiply_step(const Tile& tile, const Pointer& a, std::span<const Vector> b_row) {
    const bool embeds_broadcast =
        a_.is_avx512() && b_row.size() == 1 && p_.multiply == Multiply::floats;
    const Vector factor = a_.vector();
    for_each_row(tile, a, [&](const auto& sums, int64_t row, const Pointer& element) {
      if (embeds_broadcast) {
        a_.vfmadd231(sums[0][row], b_row[0], a_.ptr_b[a_.address(element)]);
        return;
      }
      a_.vbroadcast(factor, a_.at(element));
      for (std::size_t v = 0; v < b_row.size(); ++v) multiply_add(sums[v][row], factor, b_row[v]);
    });
  }

  void multiply_add(const Vector& sum, const Vector& from_a, const Vector& from_b) {
    if (p_.multiply == Multiply::floats) {
      a_.vfmadd231(sum, from_b, from_a);
    } else if (p_.multiply == Multiply::byte_quads) {
      a_.vpdpbusd(sum, from_a, from_b);
    } else {
      const Vector pairs = a_.vector();
      a_.vpmaddwd(pairs, from_a, from_b);
      a_.vpaddd(sum, sum, pairs);
    }
  }

  void store_accumulators(Tile& tile) {
    const Destination corner{{c_ptr_},
                             {bias_ptr_},
                             {residual_ptr_},
                             p_.c,
                             {extra_ptr_},
                             {kept_ptr_},
                             {b_ptr_, -p_.b.bytes_to(1, 0)}};
    for (int64_t scanline = 0; scanline < tile.scanlines; ++scanline) {
      for (int v = 0; v < vectors_for(tile.columns); ++v) {
        const int64_t bytes =
            scanline * p_.c_scanline_bytes + p_.c.bytes_to(tile.first_row, int64_t{v} * a_.lanes());
        const int64_t column_bytes = p_.epilogue.bias_by_row ? 0 : int64_t{v} * a_.vector_bytes();
        apply_epilogue(a_, p_.epilogue, std::move(tile.sums[scanline][v]),
                       corner.at(bytes, column_bytes), columns_in(tile, v));
      }
    }
  }

  Assembler& a_;
  const MicroKernel& p_;
  int64_t panel_;
  int64_t tiles_per_panel_ = 1;
  Range live_rows_{};  // Those of the tile that the present tap adds to.
  int64_t live_set_ = 0;
  Xbyak::Reg64 a_ptr_ = a_.rdi;
  Xbyak::Reg64 b_ptr_ = a_.rsi;
  Xbyak::Reg64 c_ptr_ = a_.rdx;
  Xbyak::Reg64 bias_ptr_ = a_.rcx;
  Xbyak::Reg64 residual_ptr_ = a_.r8;
  Xbyak::Reg64 extra_ptr_ = a_.r9;
  // The scales of integers or, since a chain of floats overwrites it, a copy of `extra`.
  Xbyak::Reg64 kept_ptr_;
  Xbyak::Reg64 next_panel_ptr_;
};

}  // namespace

std::size_t emit_micro_kernel(Assembler& a, const MicroKernel& product) {
  return a.function([&] { MicroKernelEmitter(a, product).emit(); });
}

}  // namespace shapejit::x86
