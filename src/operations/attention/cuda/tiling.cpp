#include "src/operations/attention/cuda/tiling.hpp"

#include <algorithm>
#include <numeric>

namespace shapejit::attention {
namespace {

constexpr int64_t kWidestAccess = 16;

int64_t access_of(const View& view, int64_t most) {
  for (const Axis& axis : std::span(view.axes).first(3)) {
    if (axis.extent > 1) most = std::gcd(most, axis.stride);
  }
  return std::gcd(most, view.axes.back().extent);
}

/// With room for the tokens of a tile that runs past the last.
double reach_of(const View& view) {
  constexpr int64_t kSlack = 512;
  double reach = 0;
  for (std::size_t i = 0; i < view.axes.size(); ++i)
    reach += real(view.axes[i].extent + (i < 2 ? 0 : kSlack)) *
             std::max(std::abs(real(view.axes[i].stride)), 1.0);
  return reach;
}

bool has_map(const View& view) {
  constexpr int64_t kStrideLimit = int64_t{1} << 38;
  return std::ranges::all_of(
             view.axes,
             [](const Axis& axis) {
               return axis.extent == 1 ||
                      (axis.stride >= 0 && axis.stride < kStrideLimit && axis.extent < 1 << 30);
             }) &&
         (view.token() != 0 || view.axes[2].extent == 1);
}

}  // namespace

Access::Access(std::span<const Geometry> alike, int64_t alignment) {
  const int64_t size = size_of(alike.front().op.dtype);
  q = k = v = y = std::min(alignment, kWidestAccess) / size;
  mask = std::min<int64_t>(alignment / size, 2);
  for (const Geometry& g : alike) {
    q = access_of(g.q, q);
    k = access_of(g.k, k);
    v = access_of(g.v, v);
    y = access_of(g.y, y);
    mask = g.mask.column() == 1 ? access_of(g.mask, mask) : 1;
    const double reach = std::max({reach_of(g.q), reach_of(g.k), reach_of(g.v), reach_of(g.y),
                                   g.has_mask() ? reach_of(g.mask) : 0});
    is_wide = is_wide || reach > real(kMaxExtent / 2);
    has_maps = has_maps && has_map(g.q) && has_map(g.k) && has_map(g.v);
  }
  has_maps = has_maps && std::min({q, k, v}) * size == kWidestAccess;
}

layout::AttentionMemory Tiling::memory(const Geometry& g) const {
  const int64_t steps = ceil_div(columns(g) * size_of(g.op.dtype), layout::kLineBytes);
  return {rows(), keys, steps, is_streamed && steps == 1 ? 2 : 1, stages};
}

int64_t Tiling::shared_bytes(const Geometry& g) const {
  const int64_t handed_over = 32 * warps_m * (warps_n - 1) * (columns(g) / 8 + 1) * 16;
  return std::max(memory(g).bytes(), handed_over);
}

int64_t Tiling::registers(const Geometry& g, const Access& access) const {
  const int64_t scores = warp_keys() / 2;
  const int64_t mask = g.has_mask() ? scores / access.mask / (g.mask.token() == 0 ? 2 : 1) : 0;
  return columns(g) / 2 + scores * 3 / 2 + mask +
         (is_streamed                ? 32
          : g.op.dtype == DType::f32 ? 80
                                     : 56);
}

int64_t Tiling::resident(const Geometry& g, const Access& access,
                         const gpu::Architecture& gpu) const {
  const int64_t needed = registers(g, access);
  if (!is_streamed) return gpu.resident_blocks(threads(), needed, shared_bytes(g));
  if (threads() == 128)
    return std::min<int64_t>(gpu.resident_blocks(160, needed, shared_bytes(g)), 3);
  const bool has_registers = needed <= layout::consumer_registers(static_cast<int>(threads()));
  return has_registers && gpu.resident_blocks(threads(), 8, shared_bytes(g)) > 0 ? 1 : 0;
}

/// Its constants are estimates.
double Tiling::seconds(const Geometry& g, const Access& access,
                       const gpu::Architecture& gpu) const {
  constexpr double kLaunch = 1e-6;
  constexpr double kFirstLoad = 1500;
  constexpr double kL2BytesPerCycle = 40;
  constexpr double kScoresPerCycle = 14;
  const int64_t blocks = resident(g, access, gpu);
  const double size = size_of(g.op.dtype);
  const double share =
      g.op.causal ? std::min(1.0, real(g.op.queries + rows() + keys) / real(2 * g.keys)) : 1;
  const double turns = std::max(real(key_tiles(g)) * share, 1.0);
  const double scores = real(rows() * keys);
  const double rate = is_streamed ? 3600 : gpu.macs_per_cycle / (g.op.dtype == DType::f32 ? 8 : 1);
  const double multiplying = scores * real(round_up(g.op.width, 16) + columns(g)) / rate;
  const double weighing = scores / kScoresPerCycle;
  const double loading = 2 * real(keys * g.op.width) * size / kL2BytesPerCycle;
  // Only other warps can fill a warp's waits.
  const int64_t of_busiest = ceil_div(tiles(g), gpu.multiprocessors);
  const double warps = real(std::min(blocks, of_busiest) * warps_m * warps_n);
  const double overlap = std::min(warps / 12, 1.0);
  const double turn =
      std::max(std::max(multiplying, weighing) + (1.2 - overlap) * std::min(multiplying, weighing),
               loading) *
      std::max(4 / warps, 1.0);
  const double ending = 100 + real(columns(g)) * (2 + real(warps_n - 1));
  const double waves = real(ceil_div(of_busiest, blocks));
  const double waiting =
      (is_streamed ? 1 : waves) * kFirstLoad +
      waves *
          (ending + turns * (stages > 2 || turns == 1 ? 150 : 150 + kFirstLoad / real(2 * blocks)));
  const double bytes = 2 * size * real(g.op.batch * g.op.width) *
                       real(g.op.heads * g.op.queries + g.kv_heads * g.keys);
  const double cycles = real(of_busiest) * turns * turn + waiting;
  return kLaunch * (slices > 1 ? 3 : 1) +
         std::max(cycles / gpu.hertz,
                  bytes / gpu.memory_bytes_per_second + 0.3 * cycles / gpu.hertz);
}

}  // namespace shapejit::attention
