#include "src/operations/linear/cuda/tiling.hpp"

#include <bit>
#include <cmath>
#include <numeric>

namespace shapejit::linear {
namespace {

using layout::kLineBytes;

/// The swizzle repeats after so many bytes.
constexpr int64_t kBoxAlignment = 1024;
constexpr int64_t kMostStages = 16;

/// Those up to the first that holds a matrix's tokens, and not much smaller.
std::vector<int64_t> token_counts(const Layer& layer, bool uses_wgmma) {
  const int64_t wanted = layer.usual_tokens();
  std::vector<int64_t> counts;
  for (const int64_t count : {8, 16, 32, 64, 96, 128, 192, 256}) {
    if (count > 64 && !uses_wgmma) break;
    if (2 * count >= std::min<int64_t>(wanted, 128)) counts.push_back(count);
    if (count >= wanted) break;
  }
  return counts;
}

void add_with_tokens_first(const Layer& layer, std::vector<Tiling>& shapes) {
  for (const auto& [tokens, warps] : {std::pair{64, 4}, {128, 4}, {128, 8}, {256, 8}}) {
    for (const int64_t rows_of_w : {32, 64, 128}) {
      const int64_t columns = rows_of_w / layer.halves();
      if (columns >= 32 && tokens < 2 * round_up(layer.usual_tokens(), 64))
        shapes.push_back({true, true, tokens, columns, warps, 1, true});
    }
  }
}

std::vector<Tiling> shapes_of(const Layer& layer) {
  std::vector<Tiling> shapes;
  const auto add = [&](bool uses_tma, bool uses_wgmma, int64_t warps_n, int64_t warps_k) {
    for (const int64_t tokens : token_counts(layer, uses_wgmma)) {
      for (const int64_t bands : {1, 2, 3, 4, 7}) {
        const int64_t columns = 16 * warps_n * bands;
        const bool is_needed = bands == 1 || layer.op.n > columns / 2;
        if (is_needed && columns <= 256 && bands * layer.halves() * tokens <= 256 &&
            bands * layer.halves() <= (uses_wgmma ? 2 : 8))
          shapes.push_back({uses_tma, uses_wgmma, tokens, columns, warps_n, warps_k});
      }
    }
  };
  if (layer.suits_tma) {
    for (const int64_t warps : {4, 8}) add(true, true, warps, 1);
    if (layer.usual_tokens() <= 256) {
      for (const auto& [warps_n, warps_k] : {std::pair{4, 2}, {8, 2}})
        add(true, true, warps_n, warps_k);
    }
  }
  if (layer.suits_tma && layer.is_fp8() && layer.usual_tokens() > 32)
    add_with_tokens_first(layer, shapes);
  // wgmma is the better for all but a few tokens.
  if (!layer.suits_tma || layer.usual_tokens() <= 32) {
    for (const auto& [warps_n, warps_k] : {std::pair{1, 8}, {2, 4}, {4, 1}, {4, 2}, {4, 4}})
      add(layer.suits_tma, false, warps_n, warps_k);
  }
  // As on a card without TMA.
  if (layer.suits_tma) add(false, false, 4, 1);
  return shapes;
}

/// So many that a stage has about this much of the weights.
int64_t lines_for(const Tiling& tiling, const Layer& layer, int64_t bytes) {
  constexpr int64_t kMostBytesOfX = 16 << 10;
  const int64_t of_a_line =
      layer.halves() * tiling.columns / 16 * layer.lines_of_16_columns() * kLineBytes;
  const int64_t wanted =
      std::min({bytes / of_a_line, kMostBytesOfX / (tiling.held_tokens(layer) * kLineBytes),
                layer.lines() / tiling.split / 2, int64_t{16}});
  // Widened weights take turns at two sets of registers.
  const bool needs_two =
      tiling.uses_wgmma && layer.is_low_bit() && tiling.bands() * layer.halves() == 1;
  const bool is_one_plane = (tiling.uses_tma && layer.op.k % layer.line_depth() != 0) ||
                            (tiling.has_tokens_first && layer.halves() == 2);
  const int64_t least = tiling.warps_k * (needs_two ? 2 : 1);
  if (is_one_plane) return least == 1 ? 1 : 0;
  return std::max<int64_t>(least, std::bit_floor<std::uint64_t>(wanted));
}

void add_rings(Tiling tiling, const Layer& layer, std::vector<Tiling>& all) {
  const int64_t own_steps = ceil_div(tiling.steps(layer), tiling.split);
  const bool has_one_tile =
      tiling.slices() > 1 ||
      (!layer.m_varies && tiling.most_tiles(layer) <= layer.gpu.multiprocessors);
  int64_t previous = 0;
  for (const int64_t blocks : {4, 2, 1}) {
    tiling.stages = has_one_tile ? std::min(own_steps, kMostStages) : kMostStages;
    const int64_t least = std::min<int64_t>(tiling.stages, blocks == 1 ? 2 : 3);
    while (tiling.stages >= least &&
           layer.gpu.resident_blocks(32, 8, tiling.memory(layer).total) < blocks)
      --tiling.stages;
    if (tiling.stages >= least && tiling.resident(layer) > 0 &&
        std::exchange(previous, tiling.stages) != tiling.stages)
      all.push_back(tiling);
  }
}

}  // namespace

Layer::Layer(Geometry geometry, int64_t its_alignment, const gpu::Architecture& its_gpu,
             bool varies)
    : Geometry(std::move(geometry)), alignment(its_alignment), gpu(its_gpu), m_varies(varies) {
  const auto [expert, row, term] = strides_of_experts(w());
  const auto access_with = [&](std::initializer_list<int64_t> strides) {
    int64_t bytes = std::min<int64_t>(alignment, 16);
    for (const int64_t stride : strides) bytes = std::gcd(bytes, stride * element_bytes());
    return bytes;
  };
  x_access = access_with({op.k, x().front().stride});
  w_access = is_low_bit() ? 16 : access_with({op.k, expert, row});
  // A tensor map's strides have 40 bits, and no sign.
  const auto is_mapped = [](int64_t stride) { return stride > 0 && stride < int64_t{1} << 38; };
  suits_tma = gpu.has_wgmma() && std::min(x_access, w_access) == 16 &&
              (is_low_bit() || (is_mapped(row) && (op.experts <= 1 || is_mapped(expert))));
}

int64_t Layer::usual_tokens() const {
  const double mean = real(op.m) / real(matrices());
  return std::min(op.m, static_cast<int64_t>(std::ceil(mean + 3 * std::sqrt(mean))));
}

int64_t Tiling::most_tiles(const Layer& layer) const {
  const Linear& op = layer.op;
  return std::min(op.m, ceil_div(op.m, tokens) + op.experts) * ceil_div(op.n, columns);
}

Tiling::Memory Tiling::memory(const Layer& layer) const {
  const int64_t halves = layer.halves();
  Memory m{};
  m.offset_of_w = round_up(lines * held_tokens(layer) * kLineBytes, kBoxAlignment);
  m.half_bytes =
      round_up(lines * columns / 16 * layer.lines_of_16_columns() * kLineBytes, kBoxAlignment);
  m.stage_bytes = m.offset_of_w + halves * m.half_bytes;
  m.scales_offset = stages * m.stage_bytes;
  if (layer.is_low_bit())
    m.scales_bytes = halves * stage_groups(layer) * columns * (layer.op.zeros ? 3 : 2);
  if (layer.is_fp8() && layer.op.group != 0)
    m.scales_bytes = round_up(4 * lines * (tokens + halves * ceil_div(columns, kScaleBlock)), 16);
  const int64_t ring_bytes = m.scales_offset + stages * m.scales_bytes;
  m.sums_offset = split == 1 && warps_k > 1 ? 0 : ring_bytes;
  const int64_t teams = uses_wgmma ? warps_n / 4 : 1;
  const int64_t sums =
      has_tokens_first ? 0
      : slices() > 1   ? warps_k * tokens * halves * columns
                       : std::min<int64_t>(16, held_tokens(layer)) * (halves * columns + 4 * teams);
  m.barrier_offset = std::max(ring_bytes, m.sums_offset + 4 * sums);
  m.total = m.barrier_offset + 16 * stages;
  return m;
}

int64_t Tiling::registers(const Layer& layer) const {
  const int64_t sums = tokens * columns * layer.halves() / (32 * warps_n);
  const int64_t of_line = !layer.is_fp8() ? 0 : has_tokens_first ? sums / bands() : tokens / 2;
  const int64_t fragments = !uses_wgmma ? tokens + 12 : layer.is_low_bit() ? 40 : 0;
  return std::max<int64_t>(sums + of_line + fragments + 36, 56);
}

bool Tiling::lends_registers(const Layer& layer) const {
  constexpr int64_t kMostForThreeWarps = 168;
  return uses_wgmma && threads() == 256 && slices() == 1 &&
         registers(layer) + 16 > kMostForThreeWarps;
}

int64_t Tiling::resident(const Layer& layer) const {
  if (lends_registers(layer)) {
    return registers(layer) <= layout::consumer_registers(256)
               ? std::min<int64_t>(layer.gpu.resident_blocks(32, 8, memory(layer).total), 1)
               : 0;
  }
  return layer.gpu.resident_blocks(threads() + producer_threads(layer), registers(layer),
                                   memory(layer).total);
}

std::vector<Tiling> tilings_of(const Layer& layer) {
  std::vector<Tiling> all;
  for (Tiling tiling : shapes_of(layer)) {
    // A warp's columns have one scale of fp8's blocks only if tiles start with a block, or lie in
    // one.
    if (layer.is_fp8() && layer.op.group != 0 &&
        !std::has_single_bit<std::uint64_t>(tiling.columns))
      continue;
    for (const int64_t split : {1, 2, 4, 8}) {
      tiling.split = split;
      if (split > 1 && (!layer.gpu.has_wgmma() || tiling.has_tokens_first ||
                        tiling.columns % (16 * split) != 0 || tiling.warps_k > 2 ||
                        tiling.most_tiles(layer) * split > 2 * layer.gpu.multiprocessors))
        break;
      int64_t previous = 0;
      for (const int64_t bytes : {8 << 10, 16 << 10}) {
        tiling.lines = lines_for(tiling, layer, bytes);
        if (std::exchange(previous, tiling.lines) != tiling.lines && tiling.steps(layer) >= split)
          add_rings(tiling, layer, all);
      }
    }
  }
  return all;
}

}  // namespace shapejit::linear
