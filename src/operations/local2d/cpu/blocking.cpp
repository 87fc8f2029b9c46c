#include "src/operations/local2d/cpu/blocking.hpp"

#include <algorithm>
#include <set>

#include "src/targets/cpu/model.hpp"
#include "src/targets/cpu/partition.hpp"

namespace shapejit::local2d {
namespace {

/// The rows of a patch that one row of positions reads should stay in the smallest L2 that is
/// common.
constexpr int64_t kBandFloats = 128 << 10;
constexpr int64_t kPatchFloats = 512 << 10;

LocalLayer layer_of(const Geometry& geometry) {
  const Local2d& op = geometry.layer;
  const auto describe = [&](const Images& images) -> LocalLayer::Images {
    const auto [n, c, h, w] = images.strides;
    return {images.extents.c / op.groups, images.extents.h, images.extents.w, n, c, h, w};
  };
  LocalLayer layer{};
  layer.images = op.x.n;
  layer.x = describe(geometry.x);
  layer.y = describe(geometry.y);
  std::tie(layer.kernel_h, layer.kernel_w, layer.stride_h, layer.stride_w, layer.pad_top,
           layer.pad_left, layer.flip, layer.bias, layer.residual) =
      std::tie(op.kernel.h, op.kernel.w, op.stride.h, op.stride.w, op.pad.top, op.pad.left, op.flip,
               op.bias, op.residual);
  return layer;
}

const LocalLayer::Images& tiled_pixels(const PatchBlocking& blocking) {
  return blocking.pass == Pass::backward_data ? blocking.layer.x : blocking.layer.y;
}

void set_tile(PatchBlocking& blocking, int64_t rows, int64_t columns) {
  LocalLayer& layer = blocking.layer;
  const bool by_input = blocking.pass == Pass::backward_data;
  layer.tile_h = rows;
  layer.tile_w = columns;
  layer.patch_h = by_input ? rows : (rows - 1) * layer.stride_h + layer.kernel_h;
  layer.patch_w = by_input ? columns : (columns - 1) * layer.stride_w + layer.kernel_w;
  // An odd number of lines, so that channels fall in different sets of L1.
  layer.channel_floats = cpu::odd_multiple(layer.patch_h * layer.patch_w * layer.abreast, 16);
  layer.patch_floats =
      layer.block_images / layer.abreast * layer.patch_channels * layer.channel_floats;
}

/// The largest tile within the budgets, which is also at most 1 / `parts` of the rows.
void fit_tile(PatchBlocking& blocking, int64_t parts) {
  const LocalLayer& layer = blocking.layer;
  const bool by_input = blocking.pass == Pass::backward_data;
  const auto fit = [&](int64_t extent, int64_t pixels, int64_t kernel, int64_t stride) {
    // Windows that do not overlap gain nothing from a patch, and would leave gaps in it.
    const int64_t most = by_input              ? pixels
                         : stride > 2 * kernel ? 1
                                               : (pixels - kernel) / stride + 1;
    return even_part(extent, std::max<int64_t>(most, 1));
  };
  const int64_t per_pixel =
      layer.block_images * std::max(layer.patch_channels, layer.y.channels / layer.kernel_h);
  const int64_t columns =
      fit(tiled_pixels(blocking).width, kBandFloats / per_pixel / layer.kernel_h, layer.kernel_w,
          layer.stride_w);
  set_tile(blocking, 1, columns);
  const int64_t height = tiled_pixels(blocking).height;
  const int64_t rows =
      fit(height, kPatchFloats / per_pixel / layer.patch_w, layer.kernel_h, layer.stride_h);
  set_tile(blocking, std::min(rows, ceil_div(height, parts)), columns);
}

/// The gradient of the weights has the whole batch in its patch, and makes room with fewer
/// channels.
void fit_channels(PatchBlocking& blocking) {
  LocalLayer& layer = blocking.layer;
  layer.patch_channels = layer.x.channels;
  if (blocking.pass != Pass::backward_weights) return;
  const int64_t most = kPatchFloats / layer.block_images / layer.kernel_h / layer.kernel_w;
  layer.patch_channels =
      std::max<int64_t>(std::min(most, layer.x.channels) / layer.rows, 1) * layer.rows;
  while (layer.x.channels % layer.patch_channels != 0) layer.patch_channels -= layer.rows;
}

int64_t images_of_block(const PatchBlocking& blocking, int64_t most_images) {
  const int64_t images = std::max<int64_t>(blocking.layer.images, 1);
  return blocking.pass == Pass::backward_weights ? images : even_part(images, most_images);
}

/// What follows from the registers, for a block of about this many images.
void fit_images(PatchBlocking& blocking, int64_t block) {
  LocalLayer& layer = blocking.layer;
  layer.abreast = blocking.pass == Pass::forward         ? layer.rows
                  : blocking.pass == Pass::backward_data ? round_up(block, layer.width)
                                                         : block;
  layer.block_images = round_up(block, layer.abreast);
}

void check_windows(const Geometry& geometry) {
  const double windows = real(geometry.x.extents.n) * real(geometry.depth());
  require<UnsupportedProblem>(
      windows <= real(kMaxElements), "kernel",
      "one window of each image makes {:.3g} elements, past the limit of 2^48", windows);
}

/// Fills the registers that the vectors and one broadcast leave.
void fit_registers(PatchBlocking& blocking, int64_t most_vectors, int64_t block, x86::Isa isa) {
  LocalLayer& layer = blocking.layer;
  const int64_t along = blocking.pass == Pass::backward_data ? block : layer.y.channels;
  const bool is_wide = isa == x86::Isa::avx512;
  blocking.lanes = along >= 16 && is_wide ? 16 : along >= 8 ? 8 : along >= 4 ? 4 : 1;
  layer.vectors = even_part(ceil_div(along, blocking.lanes), most_vectors);
  layer.width = layer.vectors * blocking.lanes;
  const int64_t most_rows =
      std::min<int64_t>(((is_wide ? 31 : 15) - layer.vectors) / layer.vectors, 16);
  if (blocking.pass == Pass::forward) {
    // One vector takes images in pairs, and two more registers.
    layer.rows = layer.vectors == 1 && block > 3 ? round_up(even_part(block, is_wide ? 16 : 12), 2)
                                                 : even_part(block, most_rows);
  } else {
    for (layer.rows = most_rows; layer.x.channels % layer.rows != 0;) --layer.rows;
  }
  if (blocking.pass != Pass::backward_data) layer.width = std::min(layer.width, along);
  fit_images(blocking, block);
}

}  // namespace

int64_t PatchBlocking::items() const {
  return groups * std::max<int64_t>(ceil_div(layer.images, layer.block_images), 1) *
         ceil_div(tiled_pixels(*this).height, layer.tile_h) *
         ceil_div(tiled_pixels(*this).width, layer.tile_w);
}

int64_t PatchBlocking::scratch_floats() const {
  const int64_t positions =
      pass == Pass::backward_data
          ? std::min((layer.tile_w + layer.kernel_w) / layer.stride_w + 1, layer.y.width)
          : layer.tile_w;
  return layer.patch_floats + (pass == Pass::backward_data ? layer.total_floats() : 0) +
         positions * layer.block_images * layer.y.channels;
}

double PatchBlocking::cycles() const {
  constexpr double kMultiplyLatency = 4;
  constexpr double kPerLoad = 0.3;
  constexpr double kPerCopiedFloat = 1.2;
  // A plan serves every thread count, so of two that are close, the one with more to share wins.
  constexpr double kIndivisible = 0.2;
  const double blocks = real(ceil_div(layer.images, layer.block_images));
  const double positions = real(groups * layer.y.height * layer.y.width);
  const double weights =
      positions * real(layer.x.channels * layer.kernel_h * layer.kernel_w) * real(layer.y.channels);
  const double padding =
      pass == Pass::backward_data
          ? 1
          : real(round_up(layer.y.channels, layer.width)) / real(layer.y.channels);
  const double steps =
      weights * padding * blocks * real(layer.block_images) / real(layer.rows * layer.width);
  const int64_t broadcasts =
      pass == Pass::forward && layer.vectors == 1 ? ceil_div(layer.rows, 2) : layer.rows;
  const double step = std::max(kMultiplyLatency, real(layer.rows * layer.vectors) / 2 +
                                                     kPerLoad * real(broadcasts + layer.vectors));
  const double copied =
      real(items()) * real(layer.patch_floats) * real(layer.x.channels / layer.patch_channels) +
      positions * real(layer.images * layer.y.channels);
  const auto [less, more] =
      std::minmax({steps * step, cpu::fetch_cycles(4 * weights * blocks, 4 * weights)});
  return (more + 0.2 * less + kPerCopiedFloat * copied) * (1 + kIndivisible / real(items()));
}

std::string PatchBlocking::parameters() const {
  return fmt::format("tile={}x{}x{} sums={}x{}x{}", layer.block_images, layer.tile_h, layer.tile_w,
                     layer.rows, layer.vectors, lanes);
}

std::vector<PatchBlocking> candidate_blockings(const Geometry& geometry, x86::Isa isa) {
  check_windows(geometry);
  std::vector<PatchBlocking> blockings;
  std::set<std::string> names;
  for (const int64_t most_vectors : {1, 2, 3, 4, 5}) {
    for (const int64_t most_images : {32, 64, 128}) {
      for (const int64_t parts : {1, 2, 4, 16}) {
        PatchBlocking blocking{geometry.pass, geometry.layer.groups, 1, layer_of(geometry)};
        fit_registers(blocking, most_vectors, images_of_block(blocking, most_images), isa);
        fit_channels(blocking);
        fit_tile(blocking, parts);
        if (names.insert(blocking.parameters()).second) blockings.push_back(blocking);
      }
    }
  }
  return blockings;
}

PatchBlocking generic_blocking(const Geometry& geometry) {
  check_windows(geometry);
  std::vector<PatchBlocking> blockings;
  for (const GenericLocalPass& code : kGenericLocalPasses) {
    PatchBlocking blocking{geometry.pass, geometry.layer.groups, code.lanes, layer_of(geometry),
                           code.run};
    LocalLayer& layer = blocking.layer;
    layer.rows = code.rows;
    layer.vectors = code.vectors;
    layer.width = code.vectors * code.lanes;
    if (code.pass != geometry.pass ||
        (code.pass != Pass::forward && layer.x.channels % layer.rows != 0) ||
        (code.pass != Pass::backward_data && layer.y.channels < layer.width))
      continue;
    fit_images(blocking, images_of_block(blocking, 64));
    fit_channels(blocking);
    fit_tile(blocking, 2);
    blockings.push_back(blocking);
  }
  return std::ranges::min(blockings, {}, &PatchBlocking::cycles);
}

}  // namespace shapejit::local2d
