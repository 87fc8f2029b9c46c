#include "src/operations/local2d/cuda/tiling.hpp"

#include <algorithm>
#include <bit>
#include <set>

namespace shapejit::local2d {
namespace {

/// The most that a lane of local_weights.cu has.
constexpr int64_t kMostRows = 12;

/// An odd number of 16-byte pieces, so that neighbouring rows start in different banks.
int64_t pitch_of(int64_t bytes) {
  return bytes > 16 ? bytes + 16 : bytes;
}

int64_t row_step(const Tiling& tiling) {
  return 128 / tiling.tile_k * tiling.warps_d;
}

/// Grows the chunk along the weights' memory, while a stage stays within the budget.
void fit_chunk(Tiling& tiling, int64_t budget) {
  const Work& work = tiling.work;
  const auto grow = [&](int64_t& side, int64_t extent, int64_t most, double most_waste,
                        int64_t multiple = 1) {
    const int64_t least = side;
    for (side = std::min(extent, most); side > least; --side) {
      if (side % multiple != 0 && side != extent) continue;
      if ((multiple == 1 && side != even_part(extent, side)) ||
          real(round_up(extent, side)) > (1 + most_waste) * real(extent))
        continue;
      const bool fits_registers =
          work.pass != Pass::backward_weights || tiling.depth() <= kMostRows * row_step(tiling);
      if (fits_registers && tiling.stage_bytes() <= budget) return;
    }
  };
  constexpr int64_t kLongestSide = 256;
  if (work.pass == Pass::backward_data) {
    // Whole sectors of the weights, whatever the budget.
    tiling.chunk_c = std::min<int64_t>(work.channels, 8);
    grow(tiling.chunk_c, work.channels, 16, 0.3, 8);
  }
  grow(tiling.chunk_taps.w, work.taps.w, kLongestSide, 0.07);
  grow(tiling.chunk_taps.h, work.taps.h, kLongestSide, 0.07);
  grow(tiling.chunk_c, work.channels, kLongestSide, 0.3, work.pass == Pass::backward_data ? 8 : 1);
}

void add_chunks(const Tiling& shape, const gpu::Architecture& gpu, std::vector<Tiling>& tilings) {
  std::string last;
  for (const auto& [kilobytes, stages] :
       {std::pair{8, 4}, {14, 4}, {14, 2}, {22, 3}, {34, 3}, {50, 2}, {100, 2}}) {
    Tiling tiling = shape;
    fit_chunk(tiling, int64_t{kilobytes} << 10);
    tiling.stages = std::clamp<int64_t>(tiling.steps(), 1, stages);
    tiling.resident =
        gpu.resident_blocks(tiling.launched_threads(), tiling.registers(), tiling.shared_bytes());
    if (tiling.resident > 0 && (tiling.loader_warps == 0 || tiling.steps() > 2) &&
        tiling.blocks() <= kMaxExtent &&
        std::exchange(last, tiling.parameters()) != tiling.parameters()) {
      tilings.push_back(tiling);
    }
  }
}

void add_warps(Tiling tiling, const gpu::Architecture& gpu, std::vector<Tiling>& tilings) {
  const int64_t columns = tiling.work.columns;
  for (const int64_t positions :
       std::set{int64_t{1}, even_part(columns, 2), even_part(columns, 4), even_part(columns, 8)}) {
    tiling.positions = positions;
    for (tiling.warps_d = 1; tiling.threads() <= 512; tiling.warps_d *= 2) {
      tiling.loader_warps = 0;
      if (tiling.threads() >= 96) add_chunks(tiling, gpu, tilings);
      // With few images, there is little to multiply while loading.
      tiling.loader_warps = tiling.threads() > 128 ? 4 : 2;
      if (tiling.threads() >= 64 && tiling.tile_n >= 16) add_chunks(tiling, gpu, tilings);
    }
  }
}

}  // namespace

std::vector<int64_t> tile_sides(int64_t extent, int64_t least, int64_t most) {
  const auto cover = static_cast<int64_t>(std::bit_ceil<std::uint64_t>(extent));
  std::vector<int64_t> sides = {std::clamp(cover, least, most)};
  while (sides.size() < 3 && sides.back() >= std::max<int64_t>(16, 2 * least))
    sides.push_back(sides.back() / 2);
  return sides;
}

Work::Work(const Geometry& geometry)
    : pass(geometry.pass),
      element_bytes(size_of(geometry.layer.dtype)),
      groups(geometry.layer.groups),
      images(geometry.x.extents.n),
      channels(geometry.group_inputs()),
      filters(geometry.group_outputs()),
      taps(geometry.window.kernel),
      rows(geometry.y.extents.h),
      columns(geometry.y.extents.w) {
  const Size2d stride = geometry.window.stride;
  if (pass != Pass::backward_data) {
    patch_step = stride.w;
    return;
  }
  std::swap(channels, filters);
  taps = {ceil_div(taps.h, stride.h), ceil_div(taps.w, stride.w)};
  rows = geometry.x.extents.h;
  columns = ceil_div(geometry.x.extents.w, stride.w);
  phases = std::min(stride.w, geometry.x.extents.w);
}

int64_t Tiling::padded_depth() const {
  if (work.pass == Pass::backward_weights)
    return round_up(depth(), row_step(*this) * (tensor_cores ? 2 : 1));
  const int64_t at_once = tensor_cores ? 32 / work.element_bytes
                                       : 128 * std::min<int64_t>(tile_n, 8) / (tile_k * tile_n);
  return round_up(depth(), at_once * warps_d);
}

int64_t Tiling::patch_pixels() const {
  return chunk_c * chunk_taps.h * ((positions - 1) * work.patch_step + chunk_taps.w);
}

int64_t Tiling::pixel_bytes() const {
  return pitch_of(tile_n * work.element_bytes);
}

int64_t Tiling::filter_row_bytes() const {
  return pitch_of(tile_k * work.element_bytes);
}

int64_t Tiling::stage_bytes() const {
  const auto patch = [&](int64_t pixels) { return round_up((pixels + 1) * pixel_bytes(), 16); };
  return patch(patch_pixels()) + (work.pass == Pass::backward_weights
                                      ? patch(tile_k * positions)
                                      : positions * padded_depth() * filter_row_bytes());
}

int64_t Tiling::shared_bytes() const {
  const int64_t sums =
      work.pass == Pass::backward_weights ? 0 : words_of_sums(warps(), tile_n, tile_k);
  return std::max(stages * stage_bytes(), 4 * sums);
}

int64_t Tiling::chunks() const {
  return ceil_div(work.channels, chunk_c) * ceil_div(work.taps.h, chunk_taps.h) *
         ceil_div(work.taps.w, chunk_taps.w);
}

int64_t Tiling::blocks() const {
  return work.groups * work.rows * work.phases * column_tiles() * filter_tiles() *
         (work.pass == Pass::backward_weights ? chunks() : image_tiles());
}

int64_t Tiling::registers() const {
  if (work.pass == Pass::backward_weights)
    return 56 + (tensor_cores ? 10 : 6) * padded_depth() / row_step(*this);
  const int64_t sums = tensor_cores ? tile_n * tile_k / 32 * (work.element_bytes / 2)
                                    : 4 * std::min<int64_t>(tile_n, 8);
  return 64 + sums * (tensor_cores ? 7 : 6) / 4;
}

std::string Tiling::algorithm() const {
  return !tensor_cores ? "fma" : work.element_bytes == 4 ? "mma64" : "mma";
}

std::string Tiling::parameters() const {
  return fmt::format("tile={}x{}x{} warps={}{} chunk={}x{}x{} stages={}", positions, tile_n, tile_k,
                     warps(), loader_warps > 0 ? fmt::format("+{}", loader_warps) : "", chunk_c,
                     chunk_taps.h, chunk_taps.w, stages);
}

std::vector<Tiling> candidate_tilings(const Work& work, const gpu::Architecture& gpu) {
  const bool of_weights = work.pass == Pass::backward_weights;
  const bool has_tensor_cores = work.element_bytes == 2 || gpu.has_fast_f64;
  std::vector<Tiling> tilings;
  for (const bool tensor_cores : {false, true}) {
    if (tensor_cores && !has_tensor_cores) break;
    for (const int64_t tile_n :
         tile_sides(work.images, tensor_cores ? 8 : 1, of_weights ? 32 : 64)) {
      for (const int64_t tile_k :
           tile_sides(work.filters, tensor_cores ? 16 : 16 / work.element_bytes,
                      of_weights && tensor_cores ? 16 : 64)) {
        // A warp's sums must fit its registers.
        if (of_weights || tile_n * tile_k <= 1024)
          add_warps({{work, tensor_cores, tile_n, tile_k}}, gpu, tilings);
      }
    }
  }
  return tilings;
}

Tiling generic_tiling(Work work) {
  // With one tap to a chunk, a patch needs just one pixel for each position, whatever the stride.
  work.pixel_step = std::exchange(work.patch_step, 1);
  Tiling tiling{{.work = work,
                 .tensor_cores = false,
                 .tile_n = 16,
                 .tile_k = 16,
                 .positions = 4,
                 .resident = 2}};
  tiling.chunk_c = work.pass == Pass::backward_weights ? 16 : 8;
  tiling.stages = 4;
  return tiling;
}

}  // namespace shapejit::local2d
