#include <algorithm>
#include <map>
#include <set>

#include "src/operations/linear/cpu/panels.hpp"
#include "src/targets/cpu/finisher.hpp"
#include "templates/x86/conversions.hpp"
#include "templates/x86/dots.hpp"
#include "templates/x86/evaluate.hpp"

namespace shapejit::linear {
namespace {

using x86::kFloatBytes;

class Driver final : public Executable {
 public:
  Driver(Blocking blocking, int threads, Listings* listings)
      : b_(std::move(blocking)), threads_(threads) {
    x86::Assembler a(b_.vectors);
    widen_x_ = emit_widen_row(a, p_.k, p_.x.term_stride, p_.x.dtype);
    if (!b_.uses_dots) panels_.emit(a);
    for (const int64_t rows : heights())
      b_.uses_dots ? emit_dots_for(a, rows) : emit_products_for(a, rows);
    for (int kind = 0; kind < b_.columns.kinds(); ++kind) {
      finisher_.emit(a, {{}, 1, 1, b_.columns.size_of_kind(kind)});
      if (p_.halves() == 2) gate_[kind] = emit_gate(a, b_.columns.size_of_kind(kind));
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    return {code_.size(),
            panel_offset_ + (b_.uses_dots ? 0 : panels_.scratch_bytes()),
            threads_,
            {{{}, panels_.packing()}}};
  }

  void pack(std::size_t /*input*/, const std::byte* source, std::byte* packed,
            void* /*stream*/) const override {
    panels_.pack(source, packed);
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t columns = item % b_.columns.count();
        if (p_.experts > 0) {
          run_experts(call, columns, scratch);
          continue;
        }
        const int64_t matrix = item / b_.columns.count() / b_.rows.count();
        const int64_t rows = item / b_.columns.count() % b_.rows.count();
        const Block block{matrix, matrix, b_.rows.begin(rows), b_.rows.size(rows), columns};
        if (item == begin || columns == 0) widen_x(call, block, scratch);
        run_block(call, block, scratch);
      }
    });
  }

 private:
  struct Block {
    int64_t sample;
    std::optional<int64_t> matrix;  ///< Of w. Rows after the last expert's have none.
    int64_t first_row, rows, column_block;
  };

  /// A block's tiles are as even as they can be.
  cpu::Partition tiles_of(int64_t rows) const {
    return cpu::cut(rows, b_.uses_dots ? rows : x86::WideningProduct::most_rows(b_.vectors.isa), 1);
  }

  /// Of every tile that a call may meet.
  std::set<int64_t> heights() const {
    std::set<int64_t> all;
    for (int64_t rows = 1; rows <= b_.rows.size(0); ++rows) {
      if (p_.experts == 0 && rows != b_.rows.size(0) && rows != b_.rows.size(b_.rows.count() - 1))
        continue;
      const cpu::Partition tiles = tiles_of(rows);
      all.insert({tiles.size(0), tiles.size(tiles.count() - 1)});
    }
    return all;
  }

  void emit_products_for(x86::Assembler& a, int64_t rows) {
    for (int terms = 0; terms < panels_.terms().kinds() && p_.k > 0; ++terms) {
      for (int columns = 0; columns < panels_.columns().kinds(); ++columns) {
        products_[rows][terms][columns] = emit_widening_product(
            a, {panels_.format(), rows, panels_.columns().size_of_kind(columns),
                panels_.terms().size_of_kind(terms), x_row_bytes_, sums_row_bytes_, p_.group,
                p_.halves() * p_.n(), p_.x.dtype, p_.has_zeros});
      }
    }
  }

  void emit_dots_for(x86::Assembler& a, int64_t rows) {
    const int64_t row_bytes = p_.w.bytes_to(0, 1, 0);
    for (int columns = 0; columns < b_.columns.kinds(); ++columns) {
      products_[rows][0][columns] = emit_dots(
          a, {.vectors = static_cast<int>(rows),
              .rows = b_.columns.size_of_kind(columns),
              .depth = p_.k,
              .vector_bytes = x_row_bytes_,
              .row_bytes = row_bytes,
              .sums_bytes = sums_row_bytes_,
              .lookahead_bytes =
                  row_bytes * x86::Dots::tile_rows(b_.vectors.isa, static_cast<int>(rows)),
              .halves = p_.w.dtype != DType::f32 ? std::optional(p_.w.dtype) : std::nullopt});
    }
  }

  /// It leaves its results in the place of the gate's sums.
  std::size_t emit_gate(x86::Assembler& a, int64_t columns) const {
    const expression::Program gate =
        Expression::parse(to_text(p_.gate) + "(acc) * other").program(x86::dialect_of(b_.vectors));
    return emit_finish(a, {1, columns, {}, {}, {{{}, DType::f32}}, &gate, {}});
  }

  void run_experts(const Call& call, int64_t column_block, std::byte* scratch) const {
    const auto* const offsets =
        reinterpret_cast<const std::int32_t*>(call.pointers[p_.offsets_slot]);
    Block block{0, 0, 0, 0, column_block};
    for (int64_t expert = 0; expert <= p_.experts; ++expert) {
      block.matrix = expert < p_.experts ? std::optional(expert) : std::nullopt;
      const int64_t end = block.matrix ? std::min<int64_t>(offsets[expert], p_.m()) : p_.m();
      for (; block.first_row < end; block.first_row += block.rows) {
        block.rows = std::min(b_.rows.size(0), end - block.first_row);
        widen_x(call, block, scratch);
        run_block(call, block, scratch);
      }
    }
  }

  void widen_x(const Call& call, const Block& block, std::byte* scratch) const {
    for (int64_t row = 0; row < block.rows; ++row) {
      code_.function_at<x86::WidenRowFunction>(widen_x_)(
          offset_by(call.x(), p_.x.bytes_to(block.sample, block.first_row + row, 0)),
          reinterpret_cast<float*>(scratch + row * x_row_bytes_));
    }
  }

  void run_block(const Call& call, const Block& block, std::byte* scratch) const {
    std::byte* const sums = scratch + sums_offset_;
    std::fill_n(sums, block.rows * sums_row_bytes_, std::byte{0});
    const int64_t first_column = b_.columns.begin(block.column_block);
    for (int64_t half = 0; block.matrix && half < p_.halves(); ++half) {
      if (b_.uses_dots) {
        code_.function_at<x86::DotsFunction>(
            products_.at(block.rows)[0][b_.columns.kind(block.column_block)])(
            scratch, call.w() + p_.w.bytes_to(*block.matrix, half * p_.n() + first_column, 0),
            sums + half * half_bytes_);
        continue;
      }
      for (int64_t column = 0; column < b_.columns.size(block.column_block);
           column += panels_.columns().part) {
        multiply(call, {*block.matrix, half, (first_column + column) / panels_.columns().part, 0},
                 block.rows, sums + half * half_bytes_ + column * kFloatBytes, scratch);
      }
    }
    for (int64_t row = 0; row < block.rows; ++row) {
      const std::byte* const own = sums + row * sums_row_bytes_;
      if (p_.halves() == 2) {
        const x86::FinishPointers pointers{own, own, nullptr, nullptr, {own + half_bytes_}};
        code_.function_at<x86::FinishFunction>(gate_[b_.columns.kind(block.column_block)])(
            &pointers);
      }
      finisher_.run(code_, call,
                    {{block.sample, first_column, 0, block.first_row + row},
                     1,
                     1,
                     b_.columns.size(block.column_block)},
                    own);
    }
  }

  /// Takes one panel through the whole reduction.
  void multiply(const Call& call, Panels::Part part, int64_t rows, std::byte* sums,
                std::byte* scratch) const {
    const cpu::Partition tiles = tiles_of(rows);
    for (; part.block < panels_.terms().count(); ++part.block) {
      const std::byte* const panel = panels_.fetch(code_, call.w(), part, scratch + panel_offset_);
      const int64_t term = panels_.terms().begin(part.block);
      const int64_t group = part.matrix * p_.groups() + (p_.group != 0 ? term / p_.group : 0);
      const int64_t scale =
          (group * p_.halves() + part.half) * p_.n() + panels_.columns().begin(part.panel);
      for (int64_t tile = 0; tile < tiles.count(); ++tile) {
        code_.function_at<x86::WideningFunction>(products_.at(tiles.size(
            tile))[panels_.terms().kind(part.block)][panels_.columns().kind(part.panel)])(
            reinterpret_cast<const float*>(scratch + tiles.begin(tile) * x_row_bytes_) + term,
            panel, reinterpret_cast<float*>(sums + tiles.begin(tile) * sums_row_bytes_),
            p_.bits != 0 ? call.pointers[p_.scales_slot] + scale * size_of(p_.x.dtype) : nullptr,
            p_.has_zeros ? call.pointers[p_.zeros_slot] + scale : nullptr);
      }
    }
  }

  Blocking b_;
  const Product& p_ = b_.product;
  int threads_;
  Panels panels_{p_, b_.vectors};
  // Scratch has the rows of x, then those of the sums with each half, and then a panel.
  int64_t x_row_bytes_ = cpu::odd_multiple(p_.k * kFloatBytes, x86::kCacheLine);
  int64_t half_bytes_ = round_up(b_.columns.size(0) * kFloatBytes, x86::kCacheLine);
  int64_t sums_row_bytes_ = p_.halves() * half_bytes_;
  int64_t sums_offset_ = b_.rows.size(0) * x_row_bytes_;
  int64_t panel_offset_ = sums_offset_ + b_.rows.size(0) * sums_row_bytes_;
  cpu::Finisher finisher_{p_.formula, p_.y, p_.epilogue, {}};
  std::size_t widen_x_ = 0;
  std::size_t gate_[2] = {};  // By the kind of columns.
  std::map<int64_t, std::array<std::array<std::size_t, 2>, 2>>
      products_;  // By rows, and the kinds of terms and of columns.
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> Blocking::emit(int threads, Listings* listings) const {
  return std::make_unique<Driver>(*this, threads, listings);
}

}  // namespace shapejit::linear
