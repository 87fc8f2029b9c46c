#include <algorithm>
#include <cstring>

#include "src/operations/gemm/cpu/blocking.hpp"
#include "src/operations/gemm/cpu/output.hpp"
#include "src/operations/gemm/cpu/totals.hpp"
#include "src/targets/cpu/depth_blocks.hpp"
#include "templates/x86/matrix_copy.hpp"

namespace shapejit::gemm {
namespace {

class BlockedGemm final : public Executable {
 public:
  BlockedGemm(const GemmBlocking& blocking, int threads, Listings* listings)
      : b_(blocking),
        threads_(threads),
        panels_(b_.panels()),
        in_bytes_(size_of(b_.numerics.in)),
        out_bytes_(size_of(b_.numerics.out)) {
    x86::Assembler a(b_.vectors);
    for (const int64_t block : depth_blocks_.examples()) emit_products(a, block);
    if (b_.numerics.is_float()) emit_packers(a);
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    const Gemm& gemm = b_.geometry.gemm;
    Footprint footprint{
        code_.size(),
        sums_offset_ + (output_.has_finisher() ? output_.view().bytes_to(b_.rows.size(0), 0) : 0),
        threads_};
    if (b_.a == Source::prepacked) {
      footprint.packed[kFirstFactor] = {
          .packed_bytes = b_.geometry.a.distinct() * b_.a_bytes(gemm.m),
          .format = fmt::format("strips {} {} {} {}x{}x{}", b_.numerics.name(), to_text(gemm.dtype),
                                b_.vectors.bytes, b_.geometry.a.distinct(), gemm.m, gemm.k)};
    }
    if (b_.b == Source::prepacked)
      footprint.packed[kSecondFactor] = packing_of_b(b_.geometry, panels_);
    if (is_one_call_ && gemm.batch == 1 && !gemm.bias && !gemm.residual) {
      footprint.function =
          code_.function_at<std::remove_pointer_t<GemmFunction>>(products_[0][0][0]);
    }
    return footprint;
  }

  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* /*stream*/) const override {
    const Gemm& gemm = b_.geometry.gemm;
    for (int64_t matrix = 0;
         matrix < (input == kFirstFactor ? b_.geometry.a : b_.geometry.b).distinct(); ++matrix) {
      if (input == kFirstFactor) {
        pack_rows(source, {matrix, 0}, 0, gemm.m, packed + matrix * b_.a_bytes(gemm.m));
        continue;
      }
      for (int64_t panel = 0; panel < b_.columns.count();
           ++panel, packed += panels_.panel_bytes()) {
        pack_panel(source, {matrix, 0}, panel, packed);
      }
    }
  }

  void run(const Call& call) const override {
    if (is_one_call_) {
      run_small(call);
      return;
    }
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      const int64_t panels = b_.columns.count();
      for (int64_t item = begin; item < end;) {
        const int64_t first = item % panels;
        const int64_t count = std::min({panels - first, end - item, totals_.most_panels()});
        multiply_rows(call, item / panels / b_.rows.count(), item / panels % b_.rows.count(), first,
                      first + count, scratch);
        item += count;
      }
    });
  }

 private:
  /// A matrix of the batch, and a block of the reduction.
  struct Slice {
    int64_t matrix, block;
  };

  x86::MatrixView view_of(const Matrices& matrices) const {
    return {matrices.row_stride, matrices.column_stride, 1, in_bytes_};
  }

  x86::MatrixView packed_a_view() const {
    const int64_t bytes = b_.numerics.operand_bytes();
    const int64_t run =
        std::min(b_.vectors.lanes(), 8);  // At most one turn of the micro-kernel's loop.
    if (b_.numerics.is_float()) return {run, GemmBlocking::kStripRows * run, run, bytes};
    return {b_.a_row_bytes() / bytes, 1, 1, bytes};
  }

  void emit_products(x86::Assembler& a, int64_t block) {
    const Geometry& geometry = b_.geometry;
    const bool strips = b_.a != Source::in_place && b_.numerics.is_float();
    const bool b_packed = b_.b != Source::in_place;
    const int64_t half_l2 = cpu::l2_bytes() / 2;
    constexpr int64_t kLeastSplitBytes = 16 << 10;
    for (int rows = 0; rows < b_.rows.kinds(); ++rows) {
      for (int columns = 0; columns < b_.columns.kinds(); ++columns) {
        products_[depth_blocks_.kind(block)][rows][columns] = emit_micro_kernel(
            a,
            {.multiply = b_.numerics.multiply,
             .rows = b_.rows.size_of_kind(rows),
             .columns = b_.columns.size_of_kind(columns),
             .steps = ceil_div(b_.depth.size(block), b_.numerics.depth()),
             .a = b_.a == Source::in_place ? view_of(geometry.a) : packed_a_view(),
             .a_strip_rows = strips ? GemmBlocking::kStripRows : 0,
             .a_strip_bytes = b_.a_bytes(1),
             .panel_vectors = b_.panel_vectors,
             .b = b_packed ? panels_.view() : view_of(geometry.b),
             .b_panel_bytes =
                 b_packed ? panels_.panel_bytes() : view_of(geometry.b).bytes_to(0, panels_.width),
             .b_packed = b_packed,
             .prefetch_b = b_.b == Source::prepacked &&
                           panels_.bytes_for(geometry.gemm.n) > half_l2 &&
                           (b_.columns.count() > 1 || geometry.gemm.m <= 3),
             .may_split_next_b = cpu::favours_streams() &&
                                 b_.depth.size(block) / b_.numerics.depth() * panels_.row_bytes() >=
                                     kLeastSplitBytes,
             .next_b_row_bytes = b_.fetches_next_b() ? view_of(geometry.b).bytes_to(1, 0) : 0,
             .c = output_.view(),
             .prefetch_c = (!output_.has_finisher() || depth_blocks_.count() > 1) &&
                           geometry.gemm.m * geometry.gemm.n * out_bytes_ > half_l2,
             .epilogue = depth_blocks_.epilogue(block, output_.epilogue())});
        output_.emit_finisher(a, b_.rows.size_of_kind(rows), b_.columns.size_of_kind(columns));
      }
    }
  }

  /// The depths of a packed operand's pieces: one if it is prepacked.
  cpu::Partition packed_depths(Source source) const {
    return source == Source::prepacked
               ? cpu::Partition{b_.depth.total, std::max<int64_t>(b_.depth.total, 1)}
               : b_.depth;
  }

  void emit_packers(x86::Assembler& a) {
    const Geometry& geometry = b_.geometry;
    const cpu::Partition strips{geometry.gemm.m, GemmBlocking::kStripRows};
    for (int depth = 0; b_.a != Source::in_place && depth < packed_depths(b_.a).kinds(); ++depth) {
      for (int rows = 0; rows < strips.kinds(); ++rows) {
        pack_strip_[depth][rows] =
            emit_copy(a, {strips.size_of_kind(rows), packed_depths(b_.a).size_of_kind(depth),
                          view_of(geometry.a), packed_a_view(), b_.vectors.lanes(),
                          GemmBlocking::kStripRows * b_.vectors.bytes});
      }
    }
    for (int depth = 0; b_.b != Source::in_place && depth < packed_depths(b_.b).kinds(); ++depth) {
      for (int columns = 0; columns < b_.columns.kinds(); ++columns) {
        pack_panel_[depth][columns] = emit_copy(
            a, {packed_depths(b_.b).size_of_kind(depth), b_.columns.size_of_kind(columns),
                view_of(geometry.b), panels_.view(), panels_.width, panels_.panel_bytes()});
      }
    }
  }

  void pack_rows(const std::byte* source, Slice slice, int64_t first, int64_t count,
                 std::byte* to) const {
    const Matrices& a = b_.geometry.a;
    const auto row = [&](int64_t index) {
      return source + a.offset(slice.matrix, index, b_.depth.begin(slice.block)) * in_bytes_;
    };
    if (!b_.numerics.is_float()) {
      b_.numerics.convert(row(first), {count, a.row_stride}, {a.columns, a.column_stride}, to,
                          packed_a_view().row_stride);
      return;
    }
    const cpu::Partition strips{a.rows, GemmBlocking::kStripRows};
    const auto& functions = pack_strip_[packed_depths(b_.a).kind(slice.block)];
    const int64_t strip_bytes = b_.a_bytes(1);
    for (int64_t index = first; index < first + count;
         index += GemmBlocking::kStripRows, to += strip_bytes) {
      code_.function_at<x86::CopyFunction>(
          functions[strips.kind(index / GemmBlocking::kStripRows)])(row(index), to);
    }
  }

  void pack_panel(const std::byte* source, Slice slice, int64_t panel, std::byte* to) const {
    const Matrices& b = b_.geometry.b;
    const std::byte* from =
        source +
        b.offset(slice.matrix, b_.depth.begin(slice.block), b_.columns.begin(panel)) * in_bytes_;
    if (b_.numerics.is_float()) {
      code_.function_at<x86::CopyFunction>(
          pack_panel_[packed_depths(b_.b).kind(slice.block)][b_.columns.kind(panel)])(from, to);
      return;
    }
    std::memset(to, 0, panels_.panel_bytes());
    panels_.place_bytes(from, {b.rows, b.row_stride}, {b_.columns.size(panel), b.column_stride}, 0,
                        0, to);
    panels_.sum_columns(to);
  }

  const std::byte* fetch_rows(const std::byte* source, Slice slice, int64_t rows,
                              std::byte* scratch) const {
    const Matrices& a = b_.geometry.a;
    if (a.columns == 0) return nullptr;
    const int64_t first = b_.rows.begin(rows);
    const int64_t depth = b_.depth.begin(slice.block);
    if (b_.a == Source::in_place) return source + a.offset(slice.matrix, first, depth) * in_bytes_;
    if (b_.a == Source::prepacked) {
      return source + slice.matrix % a.distinct() * b_.a_bytes(a.rows) + b_.a_bytes(first) +
             packed_a_view().bytes_to(0, depth);
    }
    pack_rows(source, slice, first, b_.rows.size(rows), scratch);
    return scratch;
  }

  const std::byte* fetch_panel(const std::byte* source, Slice slice, int64_t panel,
                               std::byte* scratch) const {
    const Matrices& b = b_.geometry.b;
    if (b.rows == 0) {
      // An integer epilogue still reads the row of sums.
      alignas(64) static constexpr std::byte kZeros[256] = {};
      return kZeros + panels_.offset_of_step(0);
    }
    const int64_t depth = b_.depth.begin(slice.block);
    if (b_.b == Source::in_place)
      return source + b.offset(slice.matrix, depth, b_.columns.begin(panel)) * in_bytes_;
    if (b_.b == Source::prepacked) {
      return source +
             (slice.matrix % b.distinct() * b_.columns.count() + panel) * panels_.panel_bytes() +
             panels_.offset_of_step(depth);
    }
    pack_panel(source, slice, panel, scratch);
    return scratch + panels_.offset_of_step(0);
  }

  void multiply_rows(const Call& call, int64_t matrix, int64_t rows, int64_t first_panel,
                     int64_t end_panel, std::byte* scratch) const {
    x86::Requantization scalars;
    b_.numerics.prepare(*call.quantization, scalars);
    const int64_t first_row = b_.rows.begin(rows);
    const int64_t first_column = b_.columns.begin(first_panel);
    const int64_t corner = b_.geometry.c.offset(matrix, first_row, first_column) * out_bytes_;
    std::byte* const sums = output_.has_finisher() ? scratch + sums_offset_ : call.y() + corner;
    // Panels that are finished at once take turns in the same memory.
    const int64_t column_bytes =
        output_.has_finisher() && depth_blocks_.count() == 1 ? 0 : output_.view().bytes_to(0, 1);
    const std::byte* const b = call.input(b_.geometry.input_of_b());
    Totals::Block block(totals_, sums, b_.rows.size(rows), first_panel, end_panel,
                        scratch + packing_bytes_);
    for (Slice slice{matrix, 0}; slice.block < depth_blocks_.count(); ++slice.block) {
      block.make_room(slice.block);
      const std::byte* a = fetch_rows(call.input(b_.geometry.input_of_a()), slice, rows, scratch);
      const auto& functions = products_[depth_blocks_.kind(slice.block)][b_.rows.kind(rows)];
      for (int64_t panel = first_panel; panel < end_panel; ++panel) {
        const int64_t column = b_.columns.begin(panel);
        std::byte* const panel_sums = sums + (column - first_column) * column_bytes;
        scalars.w_scale = offset_by(call.w_scale(), column);
        const void* extra = &scalars;
        if (fetches_next_b_) extra = b + next_panel_offset(slice, panel, first_panel, end_panel);
        code_.function_at<x86::MicroKernelFunction>(functions[b_.columns.kind(panel)])(
            a, fetch_panel(b, slice, panel, scratch + a_scratch_bytes_), panel_sums,
            output_.bias_at(call, first_row, column),
            offset_by(call.residual(),
                      b_.geometry.c.offset(matrix, first_row, column) * out_bytes_),
            extra);
        if (slice.block == depth_blocks_.count() - 1) {
          output_.finish(code_, call,
                         {matrix, first_row, column, b_.rows.size(rows), b_.columns.size(panel)},
                         panel_sums, &scalars);
        }
      }
    }
  }

  /// Where the tiles start to fetch the next panel, in the caller's B. A cache line that two panels
  /// share has come with the first of them.
  int64_t next_panel_offset(Slice slice, int64_t panel, int64_t first_panel,
                            int64_t end_panel) const {
    if (++panel == end_panel) {
      panel = first_panel;
      slice.block = std::min(slice.block + 1, depth_blocks_.count() - 1);
    }
    const int64_t corner =
        b_.geometry.b.offset(slice.matrix, b_.depth.begin(slice.block), b_.columns.begin(panel));
    return corner * in_bytes_ + (panel == first_panel ? 0 : x86::kCacheLine - 1);
  }

  void run_small(const Call& call) const {
    const Geometry& geometry = b_.geometry;
    auto* product = code_.function_at<x86::MicroKernelFunction>(products_[0][0][0]);
    call.team.share(geometry.gemm.batch, [&](int64_t begin, int64_t end, std::byte* /*scratch*/) {
      for (int64_t matrix = begin; matrix < end; ++matrix) {
        const int64_t offset = matrix * geometry.c.batch_stride * out_bytes_;
        product(offset_by(call.x(), matrix * geometry.a.batch_stride * in_bytes_),
                offset_by(call.w(), matrix * geometry.b.batch_stride * in_bytes_),
                call.y() + offset, call.bias(), offset_by(call.residual(), offset), nullptr);
      }
    });
  }

  GemmBlocking b_;
  int threads_;
  cpu::Panels panels_;
  int64_t in_bytes_, out_bytes_;
  bool is_one_call_ = b_.is_one_call() && !b_.geometry.formula && !b_.geometry.is_swapped;
  bool fetches_next_b_ = b_.fetches_next_b();
  cpu::DepthBlocks depth_blocks_{b_.depth};
  int64_t a_scratch_bytes_ =
      b_.a == Source::scratch ? round_up(b_.a_bytes(b_.rows.size(0)), Team::kScratchAlignment) : 0;
  int64_t packing_bytes_ = a_scratch_bytes_ + (b_.b == Source::scratch ? panels_.panel_bytes() : 0);
  Totals totals_{b_};
  int64_t sums_offset_ =
      round_up(packing_bytes_ + totals_.scratch_bytes(), Team::kScratchAlignment);
  Output output_{b_.geometry, b_.numerics, totals_.row_stride()};
  std::size_t products_[cpu::DepthBlocks::kKinds][2][2] =
      {};                              // By the kind of rows and of columns.
  std::size_t pack_strip_[2][2] = {};  // By the kind of depth and of rows.
  std::size_t pack_panel_[2][2] = {};  // By the kind of depth and of columns.
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> GemmBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<BlockedGemm>(*this, threads, listings);
}

}  // namespace shapejit::gemm
