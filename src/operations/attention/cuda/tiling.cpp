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
    return std::min<int64_t>(gpu.resident_blocks(160, needed, shared_bytes(g)), 2);
  const bool has_registers = needed <= layout::consumer_registers(static_cast<int>(threads()));
  return has_registers && gpu.resident_blocks(threads(), 8, shared_bytes(g)) > 0 ? 1 : 0;
}

double Tiling::cycles_of_a_turn(const Geometry& g, int64_t together,
                                const gpu::Architecture& gpu) const {
  const double scores = real(rows() * keys);
  const double multiplications = scores * real(round_up(g.op.width, 16) + columns(g));
  if (is_streamed) {
    // A wide head's products hide its softmax, and a second block hides half of a turn's waits.
    return multiplications / 1800 + (columns(g) > 64 ? 0 : scores * 0.019) + 480 / real(together);
  }
  const double rate = gpu.macs_per_cycle / (g.op.dtype == DType::f32 ? 8 : 1);
  const double loading = real(2 * keys * g.op.width * size_of(g.op.dtype)) / 40;
  const double busy = multiplications / rate + scores / 14 + 0.3 * loading + 60;
  // Only other warps can fill a warp's waits.
  return std::max(busy * std::max(6 / real(together * warps_m * warps_n), 1.0), loading);
}

/// Its constants are estimates from times on an H200.
double Tiling::seconds(const Geometry& g, const Access& access,
                       const gpu::Architecture& gpu) const {
  constexpr double kLaunch = 1.2e-6;
  constexpr double kJoining = 1.4e-6;
  const int64_t of_busiest = ceil_div(tiles(g), gpu.multiprocessors);
  const int64_t together = std::min(resident(g, access, gpu), of_busiest);
  const double share =
      g.op.causal ? std::min(1.0, real(g.op.queries + rows() + keys) / real(2 * g.keys)) : 1;
  const int64_t seen =
      g.op.causal ? std::min(key_tiles(g), ceil_div(g.op.queries, keys)) : key_tiles(g);
  const double turns = std::max(real(of_busiest * key_tiles(g)) * share, real(seen));
  const double ends =
      (is_streamed ? 1500 : 1200 + real(columns(g) * (warps_n - 1))) / real(together);
  const double working =
      (turns * cycles_of_a_turn(g, together, gpu) + real(of_busiest) * ends) / gpu.hertz;
  const double bytes = real(2 * g.op.batch * g.op.width * size_of(g.op.dtype)) *
                       real(g.op.heads * g.op.queries + g.kv_heads * g.keys);
  return kLaunch + (slices > 1 ? kJoining : 0) +
         std::max(working, bytes / gpu.memory_bytes_per_second + 0.3 * working);
}

}  // namespace shapejit::attention
