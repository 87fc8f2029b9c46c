// The contract between local_passes.hpp and its planner.
#pragma once

#include <cstdint>
#include <span>

#include "templates/chains.hpp"

namespace shapejit {

enum class LocalPass : std::uint8_t { forward, backward_data, backward_weights };

/// A locally connected layer, and how one of its passes is cut up. Strides and sizes count floats.
///
/// A work item is a tile of the pass's pixels, for one block of images of one group. They are y's
/// pixels, except that the gradient of the data goes by x's.
struct LocalLayer {
  struct Images {
    std::int64_t channels;  ///< Of one group.
    std::int64_t height, width;
    std::int64_t stride_n, stride_c, stride_h, stride_w;
  };

  /// How many windows may contain one pixel of x.
  [[gnu::always_inline]] std::int64_t positions_per_pixel() const {
    return (kernel_h + stride_h - 1) / stride_h * ((kernel_w + stride_w - 1) / stride_w);
  }
  /// If they are too many for one chain, the patch of dx is followed by another for its totals.
  [[gnu::always_inline]] std::int64_t total_floats() const {
    return positions_per_pixel() > kLongestChain ? patch_floats : 0;
  }

  std::int64_t images;
  Images x, y;
  std::int64_t kernel_h, kernel_w, stride_h, stride_w, pad_top, pad_left;
  std::int64_t flip, bias, residual;

  std::int64_t tile_h, tile_w;
  std::int64_t block_images;  ///< A whole number of `abreast`.

  /// The registers hold `rows` by `vectors` sums. The vectors span `width` floats, so the last may
  /// overlap the one before it.
  std::int64_t rows, vectors, width;

  /// A patch of x or dx is [images / abreast][channel][patch_h][patch_w][abreast]. It starts the
  /// scratch memory, and y's or dy's values for one row of the tile follow it.
  std::int64_t patch_channels;  ///< All of a group's, unless the pass is backward_weights.
  std::int64_t abreast, patch_h, patch_w;
  std::int64_t channel_floats, patch_floats;
};

struct LocalRun {
  std::int64_t image, first_channel, row, first_column, positions;
};

/// The operands are named as in the forward pass, whichever of them is the gradient.
struct LocalOperands {
  float *x, *w, *y;
  const float *bias, *residual;
  /// Applies the activation to one image block's sums at one position; null if there is none.
  void (*activate)(float* sums);
  /// If not null, it does all that follows the bias, for one image's sums at some positions of a
  /// row.
  void (*finish)(const void* context, const float* sums, const LocalRun& run);
  const void* context;
};

/// Runs the items from `begin` to `end`. With vectors of N floats, the specialized entry points are
/// forward_N, backward_data_N and backward_weights_N, and ignore `layer`.
using LocalFunction = void(const LocalLayer* layer, const LocalOperands& operands,
                           std::int64_t begin, std::int64_t end, float* scratch);

/// For a layer with these rows and vectors, and no overlap in them. It needs AVX2.
struct GenericLocalPass {
  LocalPass pass;
  std::int64_t rows, vectors, lanes;
  LocalFunction* run;
};

/// The last of each pass suits every layer.
extern const std::span<const GenericLocalPass> kGenericLocalPasses;

}  // namespace shapejit
