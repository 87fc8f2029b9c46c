#include "src/conv2d/cpu/winograd.hpp"

#include <array>
#include <span>

#include "src/conv2d/cpu/tile_axis.hpp"

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;

/// The tiles of the input or of the output, with a transform for each way that a tile can be cut.
class TiledImages {
 public:
  struct Tile {
    int64_t offset;     ///< Of its first pixel that exists.
    std::size_t first;  ///< Of its functions, one for each kind of channel vector.
  };

  TiledImages(const Images& images, const WinogradBlocking& blocking, int side, const Padding& pad)
      : images_(images),
        rows_(blocking.grid.h, blocking.outputs, side, pad.top, images.extents.h),
        columns_(blocking.grid.w, blocking.outputs, side, pad.left, images.extents.w),
        vectors_{images.extents.c, blocking.cpu.lanes} {}

  template <class Emit>
  void emit_transforms(int64_t position_stride, const Emit& emit) {
    const x86::TileMemory memory{line_of(images_), images_.strides.h, position_stride};
    for (const x86::Interval rows : rows_.cuts()) {
      for (const x86::Interval columns : columns_.cuts()) {
        for (int kind = 0; kind < vectors_.kinds(); ++kind) {
          const int channels = static_cast<int>(vectors_.size_of_kind(kind));
          functions_.push_back(emit(x86::TileShape{rows, columns, channels}, memory));
        }
      }
    }
  }

  Tile locate(int64_t image, int64_t row, int64_t column) const {
    return {
        images_.offset(image, 0, rows_.first_pixel(row), columns_.first_pixel(column)),
        (rows_.cut_of(row) * columns_.cuts().size() + columns_.cut_of(column)) * vectors_.kinds()};
  }

  const Partition& vectors() const { return vectors_; }
  int64_t offset_of_vector(int64_t vector) const {
    return images_.offset(0, vectors_.begin(vector), 0, 0);
  }
  std::size_t function(const Tile& tile, int kind) const { return functions_[tile.first + kind]; }

 private:
  Images images_;
  TileAxis rows_, columns_;
  Partition vectors_;
  std::vector<std::size_t> functions_;
};

class Winograd final : public Executable {
 public:
  Winograd(const WinogradBlocking& blocking, int threads, Listings* listings)
      : b_(blocking),
        threads_(threads),
        input_stride_(b_.position_stride(b_.geometry.conv.x.c)),
        product_stride_(b_.position_stride(b_.filters.part)),
        x_(b_.geometry.x, b_, b_.outputs + 2, b_.geometry.conv.pad),
        y_(b_.geometry.y, b_, b_.outputs, {}) {
    const x86::WinogradMatrices matrices(b_.outputs);
    x86::Assembler a(b_.cpu.isa);
    x_.emit_transforms(input_stride_, [&](const auto& shape, const auto& memory) {
      return emit_input_transform(a, matrices.input, shape, memory);
    });
    y_.emit_transforms(product_stride_, [&](const auto& shape, const auto& memory) {
      return emit_output_transform(a, matrices.output, shape, memory,
                                   epilogue_of(b_.geometry.conv));
    });
    for (int tiles = 0; tiles < b_.tiles.kinds(); ++tiles) {
      for (int filters = 0; filters < b_.filters.kinds(); ++filters) {
        products_[tiles][filters] = emit_product(
            a, product(b_.tiles.size_of_kind(tiles), b_.filters.size_of_kind(filters)));
      }
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    const Geometry& geometry = b_.geometry;
    const std::string format =
        fmt::format("winograd{} filters={} panel={}", b_.outputs, b_.filters.part, b_.panel());
    return {code_.size(),
            (b_.input_floats() + b_.product_floats()) * kFloatBytes,
            threads_,
            {geometry.conv.k * geometry.reduction() * kFloatBytes, b_.packed_floats() * kFloatBytes,
             geometry.packed_format(format)}};
  }

  void pack(const void* weights, void* packed) const override {
    const Geometry& geometry = b_.geometry;
    const int64_t channels = geometry.conv.x.c;
    const auto step = [&](int64_t k, int64_t r, int64_t s) {
      return geometry.weight_offset(k, 0, r, s) - geometry.weight_offset(0, 0, 0, 0);
    };
    const x86::TileMemory memory{
        {step(0, 0, 1), step(1, 0, 0)}, step(0, 1, 0), b_.filters.part * channels};
    const Partition& vectors = y_.vectors();
    const x86::Matrix matrix = x86::WinogradMatrices(b_.outputs).filter;
    x86::Assembler a(b_.cpu.isa);
    std::array<std::size_t, 2> transforms{};
    for (int kind = 0; kind < vectors.kinds(); ++kind) {
      const x86::TileShape shape{{0, 3}, {0, 3}, static_cast<int>(vectors.size_of_kind(kind))};
      transforms[kind] = emit_input_transform(a, matrix, shape, memory);
    }
    const x86::CodeBlock code = a.finish(nullptr);

    for (int64_t vector = 0; vector < vectors.count(); ++vector) {
      const int64_t k = vectors.begin(vector);
      const int64_t in_block = k % b_.filters.part;
      float* to = static_cast<float*>(packed) + packed_offset(k / b_.filters.part, 0) +
                  in_block / b_.panel() * b_.panel() * channels + in_block % b_.panel();
      auto* transform = code.function_at<x86::InputTransform>(transforms[vectors.kind(vector)]);
      for (int64_t c = 0; c < channels; ++c) {
        transform(static_cast<const float*>(weights) + geometry.weight_offset(k, c, 0, 0),
                  to + c * b_.panel());
      }
    }
  }

  void run(const Call& call) const override {
    const FloatOperands operands(call);
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      auto* inputs = reinterpret_cast<float*>(scratch);
      float* products = inputs + b_.input_floats();
      std::array<Tile, WinogradBlocking::kMostTiles> storage;
      std::span<Tile> tiles;
      for (int64_t item = begin; item < end; ++item) {
        const int64_t tile_block = item / b_.filters.count();
        const int64_t filter_block = item % b_.filters.count();
        if (item == begin || filter_block == 0) {
          tiles = std::span(storage).first(b_.tiles.size(tile_block));
          locate(b_.tiles.begin(tile_block), tiles);
          transform_input(tiles, operands.x, inputs);
        }
        multiply(tile_block, filter_block, inputs, operands.w, products);
        transform_output(tiles, filter_block, products, operands);
      }
    });
  }

 private:
  struct Tile {
    TiledImages::Tile x, y;
  };

  x86::Product product(int64_t tiles, int64_t filters) const {
    const int64_t channels = b_.geometry.conv.x.c;
    const x86::MatrixView scratch{b_.cpu.lanes, b_.tiles.part * b_.cpu.lanes, b_.cpu.lanes};
    return {.rows = tiles,
            .columns = round_up(filters, b_.cpu.lanes),
            .depth = channels,
            .a = scratch,
            .panel_vectors = WinogradBlocking::kPanelVectors,
            .b_row_stride = b_.panel(),
            .b_panel_stride = b_.panel() * channels,
            .prefetch_b = true,
            .c = scratch};
  }

  int64_t packed_offset(int64_t filter_block, int64_t position) const {
    return (filter_block * b_.positions() + position) * b_.filters.part * b_.geometry.conv.x.c;
  }

  void locate(int64_t first, std::span<Tile> tiles) const {
    int64_t column = first % b_.grid.w;
    int64_t row = first / b_.grid.w % b_.grid.h;
    int64_t image = first / b_.grid.w / b_.grid.h;
    for (Tile& tile : tiles) {
      tile = {x_.locate(image, row, column), y_.locate(image, row, column)};
      if (++column < b_.grid.w) continue;
      column = 0;
      if (++row < b_.grid.h) continue;
      row = 0;
      ++image;
    }
  }

  void transform_input(std::span<const Tile> tiles, const float* x, float* inputs) const {
    for (int64_t vector = 0; vector < x_.vectors().count(); ++vector) {
      const float* channels = x + x_.offset_of_vector(vector);
      float* to = inputs + vector * b_.tiles.part * b_.cpu.lanes;
      const int kind = x_.vectors().kind(vector);
      for (const Tile& tile : tiles) {
        code_.function_at<x86::InputTransform>(x_.function(tile.x, kind))(channels + tile.x.offset,
                                                                          to);
        to += b_.cpu.lanes;
      }
    }
  }

  void multiply(int64_t tile_block, int64_t filter_block, const float* inputs, const float* packed,
                float* products) const {
    auto* product = code_.function_at<x86::ProductFunction>(
        products_[b_.tiles.kind(tile_block)][b_.filters.kind(filter_block)]);
    for (int64_t position = 0; position < b_.positions(); ++position) {
      product(inputs + position * input_stride_, packed + packed_offset(filter_block, position),
              products + position * product_stride_, nullptr, nullptr);
    }
  }

  void transform_output(std::span<const Tile> tiles, int64_t filter_block, const float* products,
                        const FloatOperands& operands) const {
    const int64_t lanes = b_.cpu.lanes;
    for (int64_t filter = 0; filter < b_.filters.size(filter_block); filter += lanes) {
      const int64_t k = b_.filters.begin(filter_block) + filter;
      const int64_t channels = y_.offset_of_vector(k / lanes);
      const float* from = products + filter * b_.tiles.part;
      const int kind = y_.vectors().kind(k / lanes);
      for (const Tile& tile : tiles) {
        const int64_t offset = channels + tile.y.offset;
        code_.function_at<x86::OutputTransform>(y_.function(tile.y, kind))(
            from, operands.y + offset, operands.bias(k), operands.residual(offset));
        from += lanes;
      }
    }
  }

  WinogradBlocking b_;
  int threads_;
  int64_t input_stride_, product_stride_;
  TiledImages x_, y_;
  std::array<std::array<std::size_t, 2>, 2> products_{};
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> emit_winograd(const WinogradBlocking& blocking, int threads,
                                          Listings* listings) {
  return std::make_unique<Winograd>(blocking, threads, listings);
}

}  // namespace shapejit::conv2d
