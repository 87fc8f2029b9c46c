#include "src/tensor_core/tiling.hpp"

#include <algorithm>
#include <array>

#include "src/core/checks.hpp"

namespace shapejit::tensor_core {
namespace {

constexpr int64_t kKilobyte = 1024;
constexpr int64_t kRegistersPerSm = 65536;
constexpr int64_t kMostRegistersPerThread = 255;

struct Shape {
  bool wgmma;
  int64_t tile_m, tile_n, warps_m, warps_n;
};

constexpr Shape kShapes[] = {
    {true, 64, 32, 4, 1},    {true, 64, 64, 4, 1},   {true, 64, 128, 4, 1},
    {true, 64, 256, 4, 1},   {true, 128, 32, 8, 1},  {true, 128, 64, 8, 1},
    {true, 128, 128, 8, 1},  {true, 128, 256, 8, 1}, {true, 192, 64, 12, 1},
    {true, 192, 128, 12, 1}, {true, 256, 64, 8, 1},  {true, 256, 128, 8, 1},
    {false, 32, 32, 2, 1},   {false, 32, 64, 2, 2},  {false, 64, 32, 4, 1},
    {false, 64, 64, 2, 2},   {false, 128, 64, 4, 2}, {false, 64, 128, 2, 4},
    {false, 128, 128, 2, 4},
};

/// An upper bound, found by compiling the shapes above for every architecture.
int64_t registers_per_thread(const Tiling& tiling, const Product& product) {
  const int64_t accumulators = tiling.tile_m * tiling.tile_n / tiling.threads();
  const int64_t rows = tiling.tile_m * 8 / tiling.threads();
  const int64_t per_row = product.gather_width == 1 ? 9 : 4;
  return round_up(accumulators + rows * per_row + (tiling.wgmma ? 32 : 56), 8);
}

/// A tile that is half empty has a smaller one that does better.
bool suits(const Shape& shape, const Product& product, const Gpu& gpu) {
  return (!shape.wgmma || gpu.has_wgmma()) &&
         (shape.tile_n <= 32 || shape.tile_n / 2 < product.columns) &&
         (shape.tile_m <= 64 || shape.tile_m / 2 < product.rows);
}

bool is_viable(const Tiling& tiling, const Product& product, const Gpu& gpu) {
  const int64_t blocks = tiling.blocks(product);
  const bool starves =
      tiling.wgmma && tiling.stages < 3 && tiling.stages < product.steps() / tiling.split;
  const bool oversplit = tiling.split > 1 && blocks > 3 * gpu.multiprocessors;
  return !starves && !oversplit && blocks <= kMaxExtent && tiling.resident_blocks(product, gpu) > 0;
}

}  // namespace

Gpu::Gpu(int sm_version) : sm(sm_version) {
  const auto set = [&](int64_t count, int64_t shared_kb, int64_t resident, double gigahertz,
                       double macs, double terabytes) {
    multiprocessors = count;
    shared_bytes = shared_kb * kKilobyte;
    threads = resident;
    hertz = gigahertz * 1e9;
    macs_per_cycle = macs;
    memory_bytes_per_second = terabytes * 1e12;
  };
  if (sm == 80) {
    set(108, 164, 2048, 1.41, 1024, 1.7);  // A100
  } else if (sm == 90) {
    set(132, 228, 2048, 1.755, 1280, 4.0);  // H200
  } else if (sm == 100 || sm == 103) {
    set(148, 228, 2048, 1.85, 1024, 7.0);  // B200
  } else if (sm < 89) {
    set(82, 100, 1536, 1.7, 256, 0.85);  // RTX 3090
  } else if (sm == 89) {
    set(128, 100, 1536, 2.5, 256, 0.9);  // RTX 4090
  } else {
    set(170, 100, 1536, 2.4, 256, 1.6);  // RTX 5090
  }
}

int64_t Tiling::shared_bytes() const {
  constexpr int64_t kWarpChunk = 256;
  const int64_t stage = (tile_m + tile_n) * kStepDepth * kElementBytes + 8;
  const int64_t inbox = split > 1 ? round_up(tile_m * tile_n / kWarpChunk, split) * kWarpChunk : 0;
  return stages * stage + (inbox + tile_n) * int64_t{sizeof(float)};
}

int64_t Tiling::blocks(const Product& product) const {
  return ceil_div(product.rows, tile_m) * ceil_div(product.columns, tile_n) * split;
}

int64_t Tiling::resident_blocks(const Product& product, const Gpu& gpu) const {
  const int64_t registers = registers_per_thread(*this, product);
  if (registers > kMostRegistersPerThread) return 0;
  return std::min({gpu.shared_bytes / round_up(shared_bytes() + kKilobyte, 128),
                   kRegistersPerSm / (registers * threads()), gpu.threads / threads(),
                   int64_t{16}});
}

std::string Tiling::name() const {
  return fmt::format("{} tile={}x{} stages={} split={}", wgmma ? "wgmma" : "mma", tile_m, tile_n,
                     stages, split);
}

void Tiling::specialize(cuda::Prelude& prelude, const Product& product, const Gpu& gpu) const {
  prelude.index("kRows", product.rows)
      .index("kColumns", product.columns)
      .index("kPackedColumns", packed_columns(product))
      .index("kReduction", product.reduction)
      .number("kSteps", product.steps())
      .number("kGatherWidth", product.gather_width)
      .flag("kWgmma", wgmma)
      .number("kTileM", tile_m)
      .number("kTileN", tile_n)
      .number("kWarpsM", warps_m)
      .number("kWarpsN", warps_n)
      .number("kStages", stages)
      .number("kSplit", split)
      .macro("SPLIT_IN_CLUSTERS", split > 1)
      .number("kSharedBytes", shared_bytes())
      .number("kBlocksPerSm", resident_blocks(product, gpu));
}

int64_t Tiling::packed_offset(const Product& product, int64_t column, int64_t position) const {
  // Column 8q + 2j + e of a group of 32 is row 8j + 2q + e: see tile.cuh.
  const int64_t row = column / 32 * 32 + column % 8 / 2 * 8 + column % 32 / 8 * 2 + column % 2;
  const int64_t swizzled = (position % kStepDepth) ^ (row % 8 * 8);
  return (position / kStepDepth * packed_columns(product) + row) * kStepDepth + swizzled;
}

std::vector<Tiling> candidate_tilings(const Product& product, const Gpu& gpu) {
  std::vector<Tiling> tilings;
  for (const Shape& shape : kShapes) {
    if (!suits(shape, product, gpu)) continue;
    // Eight blocks is the largest cluster that every device can run.
    for (const int64_t split : {1, 2, 3, 4, 6, 8}) {
      if (product.steps() % split != 0 || (split > 1 && !gpu.is_hopper_or_later())) continue;
      for (const int64_t depth : {2, 3, 4, 6, 9}) {
        const int64_t stages = std::min(depth, product.steps() / split);
        const Tiling tiling{shape.wgmma,   shape.tile_m, shape.tile_n, shape.warps_m,
                            shape.warps_n, stages,       split};
        if (is_viable(tiling, product, gpu)) tilings.push_back(tiling);
        if (stages == product.steps() / split) break;
      }
    }
  }
  return tilings;
}

}  // namespace shapejit::tensor_core
