#include "src/operations/gemm/cpu/passing.hpp"

#include <utility>

#include "src/operations/gemm/cpu/output.hpp"
#include "src/targets/cpu/depth_blocks.hpp"
#include "src/targets/cpu/streaming.hpp"
#include "templates/chains.hpp"
#include "templates/x86/matrix_copy.hpp"

namespace shapejit::gemm {
namespace {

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
      // If all rows lie in the same sets of L1, the next ones would evict those in use.
      if (kernel.a_lookahead_bytes % cpu::kWayBytes == 0)
        kernel.a_lookahead_bytes += std::min(cpu::kWayBytes / 8, kernel.steps * bytes_ / 2);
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

}  // namespace

std::unique_ptr<Executable> PassingBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<PassingGemm>(*this, threads, listings);
}

}  // namespace shapejit::gemm
