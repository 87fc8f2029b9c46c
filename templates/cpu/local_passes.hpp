// A locally connected layer and its gradients, for local2d.cpp and local2d_generic.cpp.
//
// Each position is a small product, whose weights are used where they lie and in their order. The
// pixels under a tile are copied once to a patch with the images side by side, so no operand of the
// product strays through the batch. Vectors run along the filters, except for the gradient of the
// data, which sums over those and has its vectors along the images.
#pragma once

#include "templates/cpu/chains.hpp"
#include "templates/cpu/local_layer.hpp"

namespace shapejit {

/// Hides how a pointer was made. LLVM would address by base and index, which costs each FMA a
/// second slot on Intel.
INLINE const float* in_register(const float* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

/// Takes the next part of an axis off an item's number.
INLINE Span take_span(std::uint64_t& item, int64_t extent, int64_t part) {
  const std::uint64_t parts = (extent + part - 1) / part;
  const int64_t begin = static_cast<int64_t>(item % parts) * part;
  item /= parts;
  return {begin, extent % part == 0 || begin + part <= extent ? begin + part : extent};
}

struct Item {
  INLINE Item(const LocalLayer& layer, std::uint64_t number, const LocalLayer::Images& pixels)
      : columns(take_span(number, pixels.width, layer.tile_w)),
        rows(take_span(number, pixels.height, layer.tile_h)),
        images(layer.images > 0 ? take_span(number, layer.images, layer.block_images) : Span{}),
        group(static_cast<int64_t>(number)) {}

  /// The offset of a pixel of its first image and channel.
  INLINE int64_t offset(const LocalLayer::Images& in, int64_t h, int64_t w) const {
    return images.begin * in.stride_n + group * in.channels * in.stride_c + h * in.stride_h +
           w * in.stride_w;
  }

  Span columns, rows, images;
  int64_t group;
};

/// The positions on one axis whose windows meet these pixels.
INLINE Span positions_over(Span pixels, int64_t kernel, int64_t stride, int64_t pad,
                           int64_t positions) {
  return {(std::max<int64_t>(pixels.begin + pad - kernel + 1, 0) + stride - 1) / stride,
          std::min((pixels.end + pad - 1) / stride + 1, positions)};
}

/// Spreads the prefetches of the weights that come next over a position's steps.
class WeightPrefetcher {
 public:
  INLINE WeightPrefetcher(const float* next, int64_t floats, int64_t steps)
      : at_(reinterpret_cast<const char*>(next)), stride_((floats * 4 + steps - 1) / steps) {}

  INLINE void step() {
#pragma unroll
    for (int64_t byte = 0; byte < stride_; byte += 64) __builtin_prefetch(at_ + byte, 0, 2);
    at_ += stride_;
  }

 private:
  const char* at_;
  int64_t stride_;
};

/// forward(), backward_data() and backward_weights() each do one item. Tile is as for Sums.
template <class Tile>
struct Passes {
  INLINE int64_t taps() const { return layer.kernel_h * layer.kernel_w; }

  INLINE int64_t weights_per_channel() const { return taps() * layer.y.channels; }

  INLINE int64_t weights_per_position() const { return layer.x.channels * weights_per_channel(); }

  INLINE float* weights_at(const LocalOperands& op, const Item& item, int64_t h, int64_t w) const {
    return op.w + ((item.group * layer.y.height + h) * layer.y.width + w) * weights_per_position();
  }

  INLINE int64_t patch_offset(int64_t h, int64_t w) const {
    return (h * layer.patch_w + w) * layer.abreast;
  }

  /// Where in its window the weights' tap (r, s) lies.
  INLINE int64_t tap_offset(int64_t r, int64_t s) const {
    return layer.flip != 0 ? patch_offset(layer.kernel_h - 1 - r, layer.kernel_w - 1 - s)
                           : patch_offset(r, s);
  }

  INLINE int64_t window_offset(const Item& item, int64_t h, int64_t w) const {
    return patch_offset((h - item.rows.begin) * layer.stride_h,
                        (w - item.columns.begin) * layer.stride_w);
  }

  /// The filters from here on fill a tile's vectors, and the last tile overlaps the one before it.
  INLINE int64_t first_of_tile(int64_t filter) const {
    return std::min(filter, layer.y.channels - layer.width);
  }

  INLINE void fill_patch(const float* x, const Item& item, float* patch) const {
    const int64_t top = item.rows.begin * layer.stride_h - layer.pad_top;
    const int64_t left = item.columns.begin * layer.stride_w - layer.pad_left;
    const Span rows{std::max<int64_t>(top, 0), std::min(top + layer.patch_h, layer.x.height)};
    const Span columns{std::max<int64_t>(left, 0), std::min(left + layer.patch_w, layer.x.width)};
    const bool is_padded =
        layer.pad_top > 0 || layer.pad_left > 0 ||
        (layer.y.height - 1) * layer.stride_h + layer.kernel_h > layer.x.height ||
        (layer.y.width - 1) * layer.stride_w + layer.kernel_w > layer.x.width;
    if (is_padded || item.images.size() % layer.abreast != 0)
      std::fill_n(patch, layer.patch_floats, 0);
    if (columns.size() <= 0) return;
    for (int64_t n = 0; n < item.images.size(); n += layer.abreast) {
      const MovedAxis images{layer.images % layer.abreast == 0
                                 ? layer.abreast
                                 : std::min(layer.abreast, item.images.size() - n),
                             layer.x.stride_n, 1};
#pragma nounroll
      for (int64_t c = 0; c < layer.patch_channels; ++c, patch += layer.channel_floats) {
#pragma nounroll
        for (int64_t h = rows.begin; h < rows.end; ++h) {
          move_plane(x + item.offset(layer.x, h, columns.begin) + n * layer.x.stride_n +
                         c * layer.x.stride_c,
                     patch + patch_offset(h - top, columns.begin - left), images,
                     {columns.size(), layer.x.stride_w, layer.abreast});
        }
      }
    }
  }

  INLINE bool adds_in_pairs() const {
    return Tile::kLanes > 1 && Tile::vectors() == 1 && layer.rows % 2 == 0;
  }

  /// Adds a box of a window times the filters that start at `row`, which moves on.
  INLINE void add_box(Sums<Tile>& sums, const float* window, Span channels, Span rows, Span columns,
                      const float*& row, WeightPrefetcher& next) const {
#pragma nounroll
    for (int64_t c = channels.begin; c < channels.end; ++c) {
#pragma nounroll
      for (int64_t r = rows.begin; r < rows.end; ++r) {
        const float* pixels = in_register(window + c * layer.channel_floats + tap_offset(r, 0));
        for (int64_t s = columns.begin; s < columns.end; ++s, row += layer.y.channels) {
          const float* pixel = pixels + (tap_offset(0, s) - tap_offset(0, 0));
          next.step();
          if (layer.rows > 4) __builtin_prefetch(pixel + layer.channel_floats);
          adds_in_pairs() ? sums.add_pairs(pixel, row) : sums.add(pixel, 1, row);
        }
      }
    }
  }

  /// Each box of the window is one chain.
  INLINE void add_window(Sums<Tile>& sums, const float* window, const float* row,
                         WeightPrefetcher& next) const {
    if (adds_in_pairs()) sums.swap_pairs();
    Totals<Tile> totals;
    Chains chains(sums, totals, layer.x.channels * taps());
    for_each_span(layer.x.channels, taps(), [&](Span channels) {
      for_each_span(layer.kernel_h, layer.kernel_w, [&](Span rows) {
        for_each_span(layer.kernel_w, 1, [&](Span columns) {
          chains.make_room(channels.size() * rows.size() * columns.size());
          add_box(sums, window, channels, rows, columns, row, next);
        });
      });
    });
    chains.collect();
    if (adds_in_pairs()) sums.swap_pairs();
  }

  /// One position's outputs, as [image][filter].
  INLINE void multiply_position(const float* window, const float* weights,
                                const float* next_weights, const float* bias, int64_t images,
                                float* outputs) const {
    const int64_t filters = layer.y.channels;
    WeightPrefetcher next(next_weights, weights_per_position(),
                          layer.block_images / layer.rows *
                              ((filters + layer.width - 1) / layer.width) * layer.x.channels *
                              taps());
#pragma nounroll
    for (int64_t n = 0; n < images;
         n += layer.rows, window += layer.x.channels * layer.channel_floats) {
#pragma nounroll
      for (int64_t k = 0; k < filters; k += layer.width) {
        Sums<Tile> sums;
        layer.bias != 0 ? sums.load(bias + first_of_tile(k), 0) : sums.clear();
        add_window(sums, window, weights + first_of_tile(k), next);
        sums.store(outputs + n * filters + first_of_tile(k), filters);
      }
    }
  }

  INLINE void finish_row(const LocalOperands& op, const Item& item, int64_t h,
                         float* outputs) const {
    const LocalLayer::Images& y = layer.y;
    if (op.finish != nullptr) {
#pragma nounroll
      for (int64_t n = 0; n < item.images.size(); ++n) {
        op.finish(op.context, outputs + n * y.channels,
                  {item.images.begin + n, item.group * y.channels, h, item.columns.begin,
                   item.columns.size()});
      }
      return;
    }
    const int64_t first = item.offset(y, h, item.columns.begin);
    const int64_t per_position = layer.block_images * y.channels;
    for (int64_t w = 0; w < item.columns.size(); ++w) {
      float* sums = outputs + w * per_position;
      for (int64_t n = 0; n < item.images.size() && layer.residual != 0; ++n) {
        for (int64_t k = 0; k < y.channels; ++k)
          sums[n * y.channels + k] +=
              op.residual[first + n * y.stride_n + k * y.stride_c + w * y.stride_w];
      }
      if (op.activate != nullptr) op.activate(sums);
    }
#pragma nounroll
    for (int64_t n = 0; n < item.images.size(); ++n) {
      move_plane(outputs + n * y.channels, op.y + first + n * y.stride_n,
                 {item.columns.size(), per_position, y.stride_w}, {y.channels, 1, y.stride_c});
    }
  }

  INLINE void forward(const LocalOperands& op, std::uint64_t number, float* patch) const {
    const Item item(layer, number, layer.y);
    float* const outputs = patch + layer.patch_floats;
    fill_patch(op.x, item, patch);
    for (int64_t h = item.rows.begin; h < item.rows.end; ++h) {
#pragma nounroll
      for (int64_t w = item.columns.begin; w < item.columns.end; ++w) {
        const bool ends_row = w + 1 == item.columns.end;
        multiply_position(
            patch + window_offset(item, h, w), weights_at(op, item, h, w),
            ends_row ? weights_at(op, item, h + 1, item.columns.begin)
                     : weights_at(op, item, h, w + 1),
            op.bias + item.group * layer.y.channels, item.images.size(),
            outputs + (w - item.columns.begin) * layer.block_images * layer.y.channels);
      }
      finish_row(op, item, h, outputs);
    }
  }

  /// An item has the whole batch, and the sums' rows are channels.
  INLINE void weigh_channels(const LocalOperands& op, const Item& item, int64_t first_channel,
                             float* patch) const {
    const LocalLayer::Images& y = layer.y;
    float* const gradients = patch + layer.patch_floats;  // [position][image][filter]
    const int64_t per_position = layer.block_images * y.channels;
    fill_patch(op.x + first_channel * layer.x.stride_c, item, patch);
    for (int64_t h = item.rows.begin; h < item.rows.end; ++h) {
#pragma nounroll
      for (int64_t n = 0; n < layer.images; ++n) {
        move_plane(op.y + item.offset(y, h, item.columns.begin) + n * y.stride_n,
                   gradients + n * y.channels, {y.channels, y.stride_c, 1},
                   {item.columns.size(), y.stride_w, per_position});
      }
      for (int64_t w = item.columns.begin; w < item.columns.end; ++w) {
        const float* dy = gradients + (w - item.columns.begin) * per_position;
#pragma nounroll
        for (int64_t tile = 0; tile < layer.patch_channels / layer.rows * taps(); ++tile) {
          const int64_t c = tile / taps() * layer.rows;
          const int64_t tap = tile % taps();
          const float* x = patch + window_offset(item, h, w) + c * layer.channel_floats +
                           tap_offset(tap / layer.kernel_w, tap % layer.kernel_w);
#pragma nounroll
          for (int64_t k = 0; k < y.channels; k += layer.width) {
            Sums<Tile> sums;
            sums.clear();
            add_in_chains(sums, layer.images, [&](int64_t n) {
              sums.add(x + n, layer.channel_floats, dy + n * y.channels + first_of_tile(k));
            });
            sums.store(weights_at(op, item, h, w) +
                           ((first_channel + c) * taps() + tap) * y.channels + first_of_tile(k),
                       weights_per_channel());
          }
        }
      }
    }
  }

  INLINE void backward_weights(const LocalOperands& op, std::uint64_t number, float* patch) const {
#pragma nounroll
    for (int64_t c = 0; c < layer.x.channels; c += layer.patch_channels)
      weigh_channels(op, {layer, number, layer.y}, c, patch);
  }

  INLINE void add_filters(const float* w, const float* dy, float* dx) const {
    // In a long sum, each position starts a chain of its own.
    const bool is_long = layer.positions_per_pixel() * layer.y.channels > kLongestChain;
    Sums<Tile> sums;
    is_long ? sums.clear() : sums.load(dx, layer.channel_floats);
    add_in_chains(sums, layer.y.channels, [&](int64_t k) {
      sums.add(w + k, weights_per_channel(), dy + k * layer.abreast);
    });
    if (is_long) sums.add(dx, layer.channel_floats);
    sums.store(dx, layer.channel_floats);
  }

  /// Adds one position's share to the patch of dx. The sums' rows are channels.
  INLINE void spread_position(const Item& item, int64_t top, int64_t left, const float* weights,
                              const float* dy, float* patch) const {
    for (int64_t r = std::max<int64_t>(item.rows.begin - top, 0);
         r < std::min(item.rows.end - top, layer.kernel_h); ++r) {
      for (int64_t s = std::max<int64_t>(item.columns.begin - left, 0);
           s < std::min(item.columns.end - left, layer.kernel_w); ++s) {
        const int64_t tap =
            layer.flip != 0 ? taps() - 1 - (r * layer.kernel_w + s) : r * layer.kernel_w + s;
#pragma nounroll
        for (int64_t c = 0; c < layer.x.channels; c += layer.rows) {
          const float* w = weights + (c * taps() + tap) * layer.y.channels;
          float* dx = patch + c * layer.channel_floats +
                      patch_offset(top + r - item.rows.begin, left + s - item.columns.begin);
#pragma nounroll
          for (int64_t row = 0; row < layer.rows; ++row)
            __builtin_prefetch(w + row * weights_per_channel() + weights_per_position(), 0, 2);
#pragma nounroll
          for (int64_t n = 0; n < layer.abreast; n += layer.width) {
            add_filters(w, dy + n, dx + n);
          }
        }
      }
    }
  }

  INLINE void backward_data(const LocalOperands& op, std::uint64_t number, float* patch) const {
    const Item item(layer, number, layer.x);
    const LocalLayer::Images& y = layer.y;
    float* const totals = patch + layer.patch_floats;
    float* const gradients = totals + layer.total_floats();  // [position][filter][image]
    const int64_t per_position = y.channels * layer.abreast;
    const Span rows =
        positions_over(item.rows, layer.kernel_h, layer.stride_h, layer.pad_top, y.height);
    const Span columns =
        positions_over(item.columns, layer.kernel_w, layer.stride_w, layer.pad_left, y.width);
    std::fill(patch, gradients + std::max<int64_t>(columns.size(), 0) * per_position, 0);
    int64_t positions = 0;
    for (int64_t h = rows.begin; h < rows.end; ++h) {
#pragma nounroll
      for (int64_t k = 0; k < y.channels; ++k) {
        move_plane(op.y + item.offset(y, h, columns.begin) + k * y.stride_c,
                   gradients + k * layer.abreast, {item.images.size(), y.stride_n, 1},
                   {columns.size(), y.stride_w, per_position});
      }
      for (int64_t w = columns.begin; w < columns.end; ++w) {
        spread_position(item, h * layer.stride_h - layer.pad_top,
                        w * layer.stride_w - layer.pad_left, weights_at(op, item, h, w),
                        gradients + (w - columns.begin) * per_position, patch);
        if (++positions % kLongestChain != 0) continue;
        for (int64_t i = 0; i < layer.total_floats(); ++i) carry(patch[i], totals[i]);
      }
    }
    for (int64_t i = 0; i < layer.total_floats(); ++i) patch[i] += totals[i];
#pragma nounroll
    for (int64_t c = 0; c < layer.x.channels; ++c) {
#pragma nounroll
      for (int64_t h = item.rows.begin; h < item.rows.end; ++h) {
        move_plane(patch + c * layer.channel_floats + patch_offset(h - item.rows.begin, 0),
                   op.x + item.offset(layer.x, h, item.columns.begin) + c * layer.x.stride_c,
                   {item.columns.size(), layer.abreast, layer.x.stride_w},
                   {item.images.size(), 1, layer.x.stride_n});
      }
    }
  }

  const LocalLayer& layer;
};

}  // namespace shapejit
