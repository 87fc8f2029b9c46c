// A product in which a block of B stays in cache, while the rows of A pass by where they lie.
//
// So A is read and C is written in the order of memory, which suits a short reduction or a small B.
// A work item is a few rows by a block of columns. A thread takes its neighbouring items together,
// and packs each block of B once for all of them.
#include "src/operations/gemm/cpu/passing.hpp"

#include <algorithm>

#include "src/operations/gemm/cpu/factors.hpp"
#include "src/operations/gemm/cpu/output.hpp"
#include "src/targets/cpu/depth_blocks.hpp"
#include "src/targets/cpu/streaming.hpp"
#include "templates/chains.hpp"
#include "templates/x86/matrix_copy.hpp"

namespace shapejit::gemm {
namespace {

struct PassingBlocking {
  static std::string algorithm() { return "passing"; }
  std::string parameters() const {
    return fmt::format("block={}x{}x{} panel={} b={}{}{}", rows.part, columns.part, depth.part,
                       panel(), name_of(b), is_streamed ? " streamed" : "",
                       geometry.is_swapped ? " swapped" : "");
  }
  int64_t items() const { return geometry.gemm.batch * columns.count() * rows.count(); }
  cpu::Cycles estimate() const;
  std::unique_ptr<Executable> emit(int threads, Listings* listings) const;

  int64_t panel() const { return int64_t{panel_vectors} * vectors.lanes(); }
  cpu::Panels panels() const { return {numerics, panel(), depth.size(0)}; }
  int64_t tile_rows() const { return x86::max_tile_rows(vectors.isa, panel_vectors); }
  double bytes_of(const Matrices& matrices) const {
    return real(matrices.distinct()) * real(matrices.rows) * real(matrices.columns) *
           vectors.lane_bytes;
  }
  /// The parts of the rows whose sums stay in L2 from one block of the reduction to the next.
  int64_t parts_together() const {
    const int64_t part_bytes = rows.part * round_up(columns.size(0), panel()) * vectors.lane_bytes;
    return std::clamp<int64_t>(depth.count() > 1 ? cpu::l2_bytes() / 4 / part_bytes : rows.count(),
                               1, rows.count());
  }

  Geometry geometry;
  x86::VectorType vectors;
  cpu::Numerics numerics;
  int panel_vectors;
  Source b;
  cpu::Partition rows{}, columns{}, depth{};
  bool is_streamed = false;
};

cpu::Cycles PassingBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const auto& [a_bytes, b_bytes, c_bytes] =
      std::array{bytes_of(geometry.a), bytes_of(geometry.b), bytes_of(geometry.c)};
  const double all_bytes = a_bytes + b_bytes + (is_streamed ? 0 : c_bytes);
  const double batch = real(geometry.gemm.batch);
  const double calls = batch * rows.real_count() * columns.real_count() * depth.real_count();
  const double held = real(round_up(columns.size(0), panel()) * depth.size(0) * vectors.lane_bytes);
  const double in_use =
      held + (is_streamed ? real(rows.size(0) * columns.size(0) * vectors.lane_bytes) : 0);
  const double products =
      cpu::product_cycles({1, rows.size(0), columns.size(0), depth.size(0), panel_vectors,
                           x86::Multiply::floats, geometry.a.row_stride * vectors.lane_bytes,
                           geometry.a.column_stride == 1 &&
                               (b != Source::in_place || geometry.b.column_stride == 1)},
                          vectors) +
      (in_use > real(cpu::l1_bytes()) * 3 / 4
           ? held * costs.passing_held_byte * (b == Source::in_place ? 2 : 1)
           : 0);

  double moving = costs.driver_start + calls * costs.passing_call +
                  real(depth.count()) * transposed_output_cycles(geometry) +
                  (geometry.a.column_stride != 1 && a_bytes > real(cpu::l1_bytes())
                       ? real(ceil_div(geometry.gemm.n, panel())) * a_bytes * costs.reread_columns
                       : 0);
  double fetching = costs.passing_fetch *
                    cpu::fetch_cycles(real(columns.count()) * a_bytes, all_bytes) *
                    cpu::scattering(run_bytes(geometry.a, rows.size(0), depth.size(0), vectors));
  const bool repacks = depth.count() > 1 || columns.count() > 1;
  const double b_passes = real(ceil_div(rows.count(), parts_together())) *
                          (repacks ? batch / real(geometry.b.distinct()) : 1);
  const double b_fetch =
      cpu::fetch_cycles(b_passes * b_bytes, all_bytes) *
      cpu::scattering(run_bytes(geometry.b, depth.size(0), columns.size(0), vectors));
  // The first rows wait for a packed block. In place, B is a few streams that hardware follows.
  (b == Source::in_place ? fetching : moving) += b_fetch;
  if (b == Source::scratch) moving += packing_cycles(geometry.b, b_passes * b_bytes, vectors);
  if (b == Source::in_place && geometry.b.column_stride != 1)
    moving +=
        costs.reread_transposed *
        transposing_cycles(geometry.b, b_bytes / real(geometry.b.distinct()) * batch, vectors);
  const double c_run = run_bytes(geometry.c, rows.size(0), columns.size(0), vectors);
  if (is_streamed) {
    moving += cpu::streaming_cycles(c_bytes, c_run);
  } else {
    fetching += cpu::store_cycles(c_bytes, all_bytes, c_run);
  }
  return {calls * products * costs.passing_product, moving, fetching};
}

class PassingGemm final : public Executable {
 public:
  PassingGemm(const PassingBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads) {
    x86::Assembler a(b_.vectors);
    for (int columns = 0; columns < b_.columns.kinds(); ++columns) {
      const int64_t width = b_.columns.size_of_kind(columns);
      for (int rows = 0; rows < b_.rows.kinds(); ++rows) {
        for (const int64_t block : depth_blocks_.examples()) {
          products_[depth_blocks_.kind(block)][rows][columns] =
              emit_micro_kernel(a, product(b_.rows.size_of_kind(rows), width, block));
        }
        output_.emit_finisher(a, b_.rows.size_of_kind(rows), width);
      }
      for (int depth = 0; b_.b != Source::in_place && depth < b_.depth.kinds(); ++depth) {
        packers_[depth][columns] =
            emit_copy(a, {b_.depth.size_of_kind(depth), width, view_of(b_.geometry.b),
                          panels_.view(), panels_.width, panels_.panel_bytes()});
      }
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    const int64_t sums_parts =
        output_.has_finisher() && b_.depth.count() > 1 ? b_.parts_together() : 1;
    Footprint footprint{code_.size(), held_bytes_ + sums_parts * part_sums_bytes_, threads_};
    if (b_.b == Source::prepacked)
      footprint.packed[kSecondFactor] = packing_of_b(b_.geometry, panels_);
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* source, std::byte* packed,
            void* /*stream*/) const override {
    for (Held held{}; held.matrix < b_.geometry.b.distinct(); ++held.matrix) {
      for (held.columns = 0; held.columns < b_.columns.count(); ++held.columns)
        pack_block(source, held, packed + prepacked_offset(held));
    }
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      const int64_t parts = b_.rows.count();
      const std::byte* packed_from = nullptr;
      for (int64_t item = begin; item < end;) {
        const int64_t first = item % parts;
        const int64_t count = std::min({parts - first, end - item, parts_together_});
        Held held{item / parts / b_.columns.count(), item / parts % b_.columns.count()};
        for (; held.depth < b_.depth.count(); ++held.depth) {
          pass_rows(call, held,
                    fetch(call.input(b_.geometry.input_of_b()), held, packed_from, scratch),
                    {first, first + count}, scratch + held_bytes_);
        }
        item += count;
      }
      if (b_.is_streamed) cpu::StreamedBlock::finish();
    });
  }

 private:
  /// A block of B, by its indices.
  struct Held {
    int64_t matrix, columns, depth = 0;
  };

  x86::MatrixView view_of(const Matrices& matrices) const {
    return {matrices.row_stride, matrices.column_stride, 1, bytes_};
  }

  x86::MatrixView sums_view() const {
    return b_.is_streamed ? x86::MatrixView{b_.columns.size(0), 1, 1, bytes_} : output_.view();
  }

  x86::MicroKernel product(int64_t rows, int64_t columns, int64_t block) const {
    const Geometry& geometry = b_.geometry;
    const bool packed = b_.b != Source::in_place;
    x86::MicroKernel kernel{.rows = rows,
                            .columns = columns,
                            .steps = b_.depth.size(block),
                            .a = view_of(geometry.a),
                            .panel_vectors = b_.panel_vectors,
                            .b = packed ? panels_.view() : view_of(geometry.b),
                            .b_panel_bytes = packed
                                                 ? panels_.panel_bytes()
                                                 : view_of(geometry.b).bytes_to(0, panels_.width),
                            .b_packed = packed,
                            .c = sums_view(),
                            .epilogue = depth_blocks_.epilogue(block, output_.epilogue())};
    // Far enough ahead for memory's latency.
    constexpr int64_t kLeastAhead = 2048;
    const auto ahead_of = [&](const x86::MatrixView& view) {
      if (view.row_stride <= 1) return 2 * x86::kCacheLine;
      return round_up(kLeastAhead, view.bytes_to(b_.tile_rows(), 0));
    };
    // From L3, hardware fetches A better unaided.
    constexpr double kBytesFromMemory = 4 << 20;
    if (b_.bytes_of(geometry.a) > kBytesFromMemory) {
      // The next tile's rows, unless they would crowd B out of L2.
      const bool next_rows_fit = b_.tile_rows() * kernel.steps * bytes_ <= cpu::l2_bytes() / 16;
      kernel.a_lookahead_bytes =
          next_rows_fit || geometry.a.column_stride != 1 ? ahead_of(kernel.a) : kLeastAhead / 2;
    }
    kernel.prefetch_c = !b_.is_streamed && !output_.has_finisher() &&
                        b_.bytes_of(geometry.c) > real(cpu::l1_bytes());
    if (kernel.steps < kLongestChain) {
      const bool next_rows_fit = ahead_of(kernel.c) <= cpu::l1_bytes() / 3;
      kernel.c_lookahead_bytes = next_rows_fit ? ahead_of(kernel.c) : panels_.row_bytes();
    }
    return kernel;
  }

  int64_t source_offset(const Held& held) const {
    return b_.geometry.b.offset(held.matrix, b_.depth.begin(held.depth),
                                b_.columns.begin(held.columns)) *
           bytes_;
  }

  int64_t prepacked_offset(const Held& held) const {
    return held.matrix % b_.geometry.b.distinct() * panels_.bytes_for(b_.columns.total) +
           panels_.bytes_for(b_.columns.begin(held.columns));
  }

  void pack_block(const std::byte* source, const Held& held, std::byte* to) const {
    code_.function_at<x86::CopyFunction>(
        packers_[b_.depth.kind(held.depth)][b_.columns.kind(held.columns)])(
        source + source_offset(held), to);
  }

  /// A B that a batch shares, and that is all one block, is packed only once.
  const std::byte* fetch(const std::byte* source, const Held& held, const std::byte*& packed_from,
                         std::byte* scratch) const {
    if (b_.b == Source::prepacked) return source + prepacked_offset(held);
    const std::byte* const from = source + source_offset(held);
    if (b_.b == Source::in_place) return from;
    const bool is_one_block = b_.depth.count() == 1 && b_.columns.count() == 1;
    if (std::exchange(packed_from, from) != from || !is_one_block)
      pack_block(source, held, scratch);
    return scratch;
  }

  void pass_rows(const Call& call, const Held& held, const std::byte* b, x86::Range parts,
                 std::byte* sums) const {
    const Geometry& geometry = b_.geometry;
    const int64_t column = b_.columns.begin(held.columns);
    const int64_t columns = b_.columns.size(held.columns);
    const int column_kind = b_.columns.kind(held.columns);
    const auto& functions = products_[depth_blocks_.kind(held.depth)];
    const std::byte* const a =
        call.input(geometry.input_of_a()) +
        geometry.a.offset(held.matrix, 0, b_.depth.begin(held.depth)) * bytes_;
    for (int64_t part = parts.begin; part < parts.end; ++part) {
      const int64_t row = b_.rows.begin(part);
      const int64_t corner = geometry.c.offset(held.matrix, row, column) * bytes_;
      const auto multiply = [&](std::byte* to) {
        code_.function_at<x86::MicroKernelFunction>(functions[b_.rows.kind(part)][column_kind])(
            a + row * geometry.a.row_stride * bytes_, b, to, output_.bias_at(call, row, column),
            offset_by(call.residual(), corner), nullptr);
      };
      if (b_.is_streamed) {
        const cpu::StreamedBlock block(
            call.y() + corner, {},
            {b_.rows.size(part), b_.columns.size(0) * bytes_, geometry.c.row_stride * bytes_},
            columns * bytes_);
        multiply(sums);
        block.store(sums);
        continue;
      }
      multiply(output_.has_finisher() ? sums : call.y() + corner);
      if (held.depth == depth_blocks_.count() - 1)
        output_.finish(code_, call, {held.matrix, row, column, b_.rows.size(part), columns}, sums);
      if (depth_blocks_.count() > 1) sums += part_sums_bytes_;
    }
  }

  PassingBlocking b_;
  int threads_;
  int64_t bytes_ = b_.vectors.lane_bytes;
  cpu::Panels panels_ = b_.panels();
  cpu::DepthBlocks depth_blocks_{b_.depth};
  int64_t parts_together_ = b_.parts_together();
  Output output_{b_.geometry, b_.numerics,
                 cpu::odd_multiple(b_.columns.size(0), b_.vectors.lanes())};
  int64_t held_bytes_ = b_.b == Source::scratch ? round_up(panels_.bytes_for(b_.columns.size(0)),
                                                           Team::kScratchAlignment)
                                                : 0;
  int64_t part_sums_bytes_ =
      b_.is_streamed || output_.has_finisher() ? sums_view().bytes_to(b_.rows.size(0), 0) : 0;
  std::size_t products_[cpu::DepthBlocks::kKinds][2][2] =
      {};                           // Then by the kind of rows and columns.
  std::size_t packers_[2][2] = {};  // By the kind of depth and of columns.
  x86::CodeBlock code_;
};

std::unique_ptr<Executable> PassingBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<PassingGemm>(*this, threads, listings);
}

/// Enough rows to pay for a call, in whole tiles.
cpu::Partition rows_for(const PassingBlocking& b, int64_t outputs, int64_t least_tiles) {
  const int64_t m = b.geometry.gemm.m;
  const int64_t tiles =
      std::clamp<int64_t>(outputs / (b.tile_rows() * b.columns.size(0)), least_tiles, 64);
  if (m <= (tiles + 1) * b.tile_rows()) return {m, m};
  return {m, tiles * b.tile_rows()};
}

void add_plans_holding(PassingBlocking b, int64_t held_bytes, Plans& plans) {
  constexpr int64_t kLeastColumns = 256;
  constexpr int64_t kOutputsOfACall = 2048;
  const Gemm& gemm = b.geometry.gemm;
  const int64_t held = held_bytes / b.vectors.lane_bytes;
  b.columns = cpu::cut(gemm.n, std::max(held / gemm.k, kLeastColumns), b.panel());
  b.depth = cpu::cut(
      gemm.k,
      std::max(held / round_up(b.columns.size(0), b.panel()), ceil_div(gemm.k, kLongestChain)),
      b.vectors.lanes());
  // A panel that comes from L2 serves a few tiles from L1.
  const bool leaves_l1 =
      b.columns.size(0) * b.depth.size(0) * b.vectors.lane_bytes > cpu::l1_bytes() / 2;
  if (b.b == Source::scratch && b.panels().bytes_for(b.columns.size(0)) > cpu::kMostScratchBytes)
    return;
  // The blocked plans are better at fetching a large B that is packed already.
  if (b.b == Source::prepacked && b.depth.count() > 1) return;
  b.rows = rows_for(b, kOutputsOfACall, leaves_l1 && gemm.k > 4 ? 4 : 1);
  const auto add = [&] {
    auto plan = cpu::plan_of(b);
    if (std::ranges::count(plans, plan->name(), &Plan::name) == 0) plans.push_back(std::move(plan));
  };
  add();
  if (b.bytes_of(b.geometry.c) < cpu::kLeastStreamedBytes || b.depth.count() > 1 ||
      b.geometry.c.column_stride != 1 || b.geometry.formula || gemm.beta != 0 || gemm.residual ||
      gemm.k > cpu::kLongestStreamedSum)
    return;
  b.is_streamed = true;
  // The block of B stays in L1, and so do the outputs on their way out.
  const int64_t room = cpu::l1_bytes() * 2 / 3 / b.vectors.lane_bytes;
  b.columns = cpu::cut(gemm.n, room / (b.tile_rows() + gemm.k), b.panel());
  b.rows = rows_for(b, room / 3, 1);
  add();
}

}  // namespace

void add_passing_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  const Gemm& gemm = geometry.gemm;
  if (is_quantized(gemm.dtype) || gemm.k == 0 ||
      (gemm.prepack != Prepack::none && gemm.prepack != Prepack::b))
    return;
  x86::VectorType vectors(isa, size_of(gemm.dtype));
  const bool prepacked = gemm.prepack == Prepack::b;
  // A wide vector's masked stores would cross many cache lines.
  if (!prepacked && gemm.n * vectors.lane_bytes <= 32 && gemm.k < 8) vectors.bytes = 32;
  PassingBlocking b{geometry,
                    vectors,
                    {gemm.dtype, gemm.dtype, x86::Multiply::floats},
                    packed_panel_vectors(gemm.n, vectors),
                    prepacked ? Source::prepacked : Source::scratch};
  Plans own;
  add_plans_holding(b, cpu::l2_bytes() / 2, own);
  add_plans_holding(b, cpu::l2_bytes() / 8, own);
  // Prefetchers can follow that many rows of B. A transposed B suits only one tile of rows.
  constexpr int64_t kMostStreams = 32;
  constexpr int64_t kRowsThatPayForPacking = 48;
  constexpr int64_t kRowsBesideATransposition = 10;
  const bool transposes = geometry.b.column_stride != 1;
  if (!prepacked && (transposes ? gemm.m <= kRowsBesideATransposition
                                : gemm.k <= kMostStreams && gemm.m <= kRowsThatPayForPacking)) {
    b.b = Source::in_place;
    if (transposes) b.panel_vectors = 1;
    add_plans_holding(b, cpu::l2_bytes() / 8, own);
  }
  std::ranges::move(own, std::back_inserter(plans));
}

}  // namespace shapejit::gemm
