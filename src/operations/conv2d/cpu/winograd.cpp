#include "src/operations/conv2d/cpu/winograd.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "src/operations/conv2d/cpu/tile_axis.hpp"

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;

/// A tile is too many short rows for the hardware's prefetchers. Along a long row of blocked
/// channels, the tile after next is fetched; otherwise this tile's next vector of channels.
int64_t prefetch_bytes(const Images& images, const WinogradBlocking& blocking, int step) {
  constexpr int64_t kTilesOfALongRow = 8;
  if (images.layout == Layout::nchw || images.span() * kFloatBytes < cpu::l2_bytes() / 2) return 0;
  const bool along_row = images.block > 1 && blocking.grid.w >= kTilesOfALongRow;
  return along_row ? scanline_of(images).bytes_to(2 * step + 1, 0)
                   : scanline_of(images).bytes_to(0, blocking.vectors.lanes());
}

/// The tiles of the input or of the output, with a transform for each way that a tile can be cut.
class TiledImages {
 public:
  struct Tile {
    int64_t offset;     ///< Of its first pixel that exists.
    std::size_t first;  ///< Of its functions, one for each kind of channel vector.
  };

  TiledImages(const Images& images, const WinogradBlocking& blocking, int step, int side,
              const Padding& pad, x86::Range reached_rows, x86::Range reached_columns)
      : images_(images),
        rows_(blocking.grid.h, step, side, pad.top, images.extents.h, reached_rows),
        columns_(blocking.grid.w, step, side, pad.left, images.extents.w, reached_columns),
        vectors_{images.extents.c / blocking.geometry.conv.groups, blocking.vectors.lanes()},
        prefetch_bytes_(prefetch_bytes(images, blocking, step)) {}

  template <class Emit>
  void emit_transforms(int64_t position_stride, const Emit& emit) {
    const x86::TileMemory memory{scanline_of(images_), images_.strides.h, position_stride,
                                 prefetch_bytes_};
    for (const x86::TileCut rows : rows_.cuts()) {
      for (const x86::TileCut columns : columns_.cuts()) {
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
  int64_t first_channel(int64_t group, int64_t vector) const {
    return group * vectors_.total + vectors_.begin(vector);
  }
  int64_t offset_of(int64_t channel) const { return images_.offset(0, channel, 0, 0); }
  std::size_t function(const Tile& tile, int kind) const { return functions_[tile.first + kind]; }

 private:
  Images images_;
  TileAxis rows_, columns_;
  Partition vectors_;
  int64_t prefetch_bytes_;
  std::vector<std::size_t> functions_;
};

class Winograd final : public Executable {
 public:
  Winograd(const WinogradBlocking& blocking, int threads, Listings* listings)
      : b_(blocking),
        threads_(threads),
        lanes_(b_.vectors.lanes()),
        input_stride_(b_.position_stride(b_.geometry.group_inputs())),
        product_stride_(b_.position_stride(b_.filters.part)),
        x_(b_.geometry.x, b_, b_.outputs * b_.stride(), b_.side(), b_.geometry.conv.pad,
           {0, b_.geometry.x.extents.h}, {0, b_.geometry.x.extents.w}),
        y_(b_.geometry.y, b_, b_.outputs, b_.outputs, {}, rows_of(b_.geometry).reached(),
           columns_of(b_.geometry).reached()) {
    const x86::WinogradMatrices matrices(b_.outputs, b_.stride() == 1 ? 3 : 2);
    x86::Assembler a(b_.vectors);
    x_.emit_transforms(input_stride_, [&](const auto& shape, const auto& memory) {
      return emit_input_transform(a, matrices.input, b_.stride(), shape, memory);
    });
    y_.emit_transforms(product_stride_, [&](const x86::TileShape& shape, x86::TileMemory memory) {
      if (finisher_) {
        memory = {finisher_->sums().scanline, finisher_->sums().scanline_stride, product_stride_};
        for (int kind = 0; kind < b_.filters.kinds(); ++kind)
          finisher_->emit(a, {{}, 1, shape.columns.inside.end, b_.filters.size_of_kind(kind)});
      }
      return emit_output_transform(a, matrices.output, b_.stride(), shape, memory,
                                   kernels_epilogue(b_.geometry));
    });
    for (int tiles = 0; tiles < b_.tiles.kinds(); ++tiles) {
      for (int filters = 0; filters < b_.filters.kinds(); ++filters) {
        products_[tiles][filters] = emit_micro_kernel(
            a, product(b_.tiles.size_of_kind(tiles), b_.filters.size_of_kind(filters)));
      }
    }
    const Nchw strides = b_.geometry.weight_strides();
    const x86::TileMemory filters{{strides.w, strides.n}, strides.h, b_.packed_offset(0, 0, 1)};
    for (int kind = 0; kind < y_.vectors().kinds(); ++kind) {
      const x86::TileShape shape{
          {{0, 3}}, {{0, 3}}, static_cast<int>(y_.vectors().size_of_kind(kind))};
      filter_transforms_[kind] =
          emit_input_transform(a, matrices.filter, b_.stride(), shape, filters);
    }
    code_ = a.finish(listings);

    const auto filter_of = [&](int index) { return std::min(index, b_.outputs + 1); };
    for (int position = 0; position < b_.positions(); ++position) {
      schedule_.emplace_back(
          filter_of(position / b_.side()) * (b_.outputs + 2) + filter_of(position % b_.side()),
          position);
    }
    std::ranges::sort(schedule_);
  }

  Footprint footprint() const override {
    const int64_t sums_bytes = finisher_ ? finisher_->sums().bytes(b_.outputs) : 0;
    Footprint footprint{code_.size(),
                        (b_.input_floats() + b_.product_floats()) * kFloatBytes + sums_bytes,
                        threads_};
    footprint.packed[kSecondFactor] = {.packed_bytes = b_.packed_floats() * kFloatBytes,
                                       .format = b_.packed_format()};
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    const int64_t channels = b_.geometry.group_inputs();
    const Partition& vectors = y_.vectors();
    for (int64_t index = 0; index < b_.geometry.conv.groups * vectors.count(); ++index) {
      const int64_t group = index / vectors.count();
      const int64_t vector = index % vectors.count();
      const int64_t in_block = vectors.begin(vector) % b_.filters.part;
      float* to = reinterpret_cast<float*>(packed) +
                  b_.packed_offset(group, vectors.begin(vector) / b_.filters.part, 0) +
                  in_block / b_.panel() * b_.panel() * channels + in_block % b_.panel();
      auto* transform =
          code_.function_at<x86::InputTransform>(filter_transforms_[vectors.kind(vector)]);
      for (int64_t c = 0; c < channels; ++c) {
        transform(weights + b_.geometry.weight_offset(y_.first_channel(group, vector), c, 0, 0) *
                                kFloatBytes,
                  to + c * b_.panel());
      }
    }
  }

  void run(const Call& call) const override {
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      auto* inputs = reinterpret_cast<float*>(scratch);
      float* products = inputs + b_.input_floats();
      std::array<Tile, WinogradBlocking::kMostTiles> storage;
      std::span<Tile> tiles;
      for (int64_t index = begin; index < end; ++index) {
        const int64_t blocks = b_.filters.count();
        const Item item{index / blocks / b_.geometry.conv.groups,
                        index / blocks % b_.geometry.conv.groups, index % blocks};
        if (index == begin || (item.group == 0 && item.filter_block == 0)) {
          tiles = std::span(storage).first(b_.tiles.size(item.tile_block));
          locate(b_.tiles.begin(item.tile_block), tiles);
        }
        if (index == begin || item.filter_block == 0)
          transform_input(tiles, item.group, call.x(), inputs);
        multiply(item, inputs, call.w(), products);
        if (finisher_) {
          finish_tiles(*finisher_, tiles, item, products, call);
        } else {
          transform_output(tiles, item, products, call);
        }
      }
    });
  }

 private:
  struct Tile {
    TiledImages::Tile x, y;
    Nchw corner;  ///< In y.
  };
  struct Item {
    int64_t tile_block, group, filter_block;
  };

  x86::MicroKernel product(int64_t tiles, int64_t filters) const {
    const int64_t channels = b_.geometry.group_inputs();
    const x86::MatrixView scratch{lanes_, b_.tiles.part * lanes_, lanes_};
    return {.rows = tiles,
            .columns = round_up(filters, lanes_),
            .steps = channels,
            .a = scratch,
            .panel_vectors = b_.panel_vectors,
            .b = {b_.panel()},
            .b_panel_bytes = b_.panel() * channels * kFloatBytes,
            .prefetch_b = true,
            .c = scratch,
            .prefetch_c =
                (b_.input_floats() + b_.product_floats()) * kFloatBytes > cpu::l2_bytes() / 2};
  }

  void locate(int64_t first, std::span<Tile> tiles) const {
    int64_t column = first % b_.grid.w;
    int64_t row = first / b_.grid.w % b_.grid.h;
    int64_t image = first / b_.grid.w / b_.grid.h;
    for (Tile& tile : tiles) {
      tile = {x_.locate(image, row, column),
              y_.locate(image, row, column),
              {image, 0, row * b_.outputs, column * b_.outputs}};
      if (++column < b_.grid.w) continue;
      column = 0;
      if (++row < b_.grid.h) continue;
      row = 0;
      ++image;
    }
  }

  void transform_input(std::span<const Tile> tiles, int64_t group, const std::byte* x,
                       float* inputs) const {
    for (int64_t vector = 0; vector < x_.vectors().count(); ++vector) {
      const int64_t channels = x_.offset_of(x_.first_channel(group, vector));
      float* to = inputs + vector * b_.tiles.part * lanes_;
      const int kind = x_.vectors().kind(vector);
      for (const Tile& tile : tiles) {
        code_.function_at<x86::InputTransform>(x_.function(tile.x, kind))(
            x + (channels + tile.x.offset) * kFloatBytes, to);
        to += lanes_;
      }
    }
  }

  void multiply(const Item& item, const float* inputs, const std::byte* packed,
                float* products) const {
    auto* product = code_.function_at<x86::MicroKernelFunction>(
        products_[b_.tiles.kind(item.tile_block)][b_.filters.kind(item.filter_block)]);
    const std::byte* filters =
        packed + b_.packed_offset(item.group, item.filter_block, 0) * kFloatBytes;
    const int64_t filter_stride = b_.packed_offset(0, 0, 1) * kFloatBytes;
    for (const auto& [filter, position] : schedule_) {
      product(inputs + position * input_stride_, filters + filter * filter_stride,
              products + position * product_stride_, nullptr, nullptr, nullptr);
    }
  }

  void transform_output(std::span<const Tile> tiles, const Item& item, const float* products,
                        const Call& call) const {
    for (int64_t filter = 0; filter < b_.filters.size(item.filter_block); filter += lanes_) {
      const int64_t vector = (b_.filters.begin(item.filter_block) + filter) / lanes_;
      const int64_t k = y_.first_channel(item.group, vector);
      const int64_t channels = y_.offset_of(k);
      const float* from = products + filter * b_.tiles.part;
      const int kind = y_.vectors().kind(vector);
      for (const Tile& tile : tiles) {
        const int64_t offset = (channels + tile.y.offset) * kFloatBytes;
        code_.function_at<x86::OutputTransform>(y_.function(tile.y, kind))(
            from, call.y() + offset, offset_by(call.bias(), k * kFloatBytes),
            offset_by(call.residual(), offset));
        from += lanes_;
      }
    }
  }

  /// transform_output() for a formula, which takes all of a tile's filters at once.
  void finish_tiles(const cpu::Finisher& finisher, std::span<const Tile> tiles, const Item& item,
                    float* products, const Call& call) const {
    const Nchw& y = b_.geometry.y.extents;
    const int64_t filters = b_.filters.size(item.filter_block);
    const int64_t first_vector = b_.filters.begin(item.filter_block) / lanes_;
    const int64_t k = y_.first_channel(item.group, first_vector);
    float* const sums = products + b_.product_floats();
    for (const Tile& tile : tiles) {
      for (int64_t filter = 0, vector = first_vector; filter < filters;
           filter += lanes_, ++vector) {
        code_.function_at<x86::OutputTransform>(y_.function(tile.y, y_.vectors().kind(vector)))(
            products + filter * b_.tiles.part, sums + filter,
            offset_by(call.bias(), (k + filter) * kFloatBytes), nullptr);
      }
      const auto [n, none, h, w] = tile.corner;
      finisher.run(code_, call,
                   {{n, k, h, w},
                    std::min<int64_t>(b_.outputs, y.h - h),
                    std::min<int64_t>(b_.outputs, y.w - w),
                    filters},
                   sums);
      products += lanes_;
    }
  }

  WinogradBlocking b_;
  int threads_;
  int64_t lanes_;
  int64_t input_stride_, product_stride_;
  TiledImages x_, y_;
  std::optional<cpu::Finisher> finisher_ = finisher_of(
      b_.geometry, cpu::Finisher::Sums::dense(b_.outputs, b_.filters.size(0), b_.vectors));
  std::vector<std::pair<int, int>>
      schedule_;  // Filter position and position, in the filters' order.
  std::size_t products_[2][2] = {};
  std::size_t filter_transforms_[2] = {};
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> WinogradBlocking::emit(int threads, Listings* listings) const {
  return std::make_unique<Winograd>(*this, threads, listings);
}

}  // namespace shapejit::conv2d
