#include "src/targets/cpu/model.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "src/targets/cpu/partition.hpp"

namespace shapejit::cpu {
namespace {

constexpr double kMultipliesPerCycle = 2;
constexpr double kMultiplyLatency = 4;

constexpr Costs kZen3{
#include "src/targets/cpu/cores/zen3.inc"
};
constexpr Costs kZen4{
#include "src/targets/cpu/cores/zen4.inc"
};
constexpr Costs kZen5{
#include "src/targets/cpu/cores/zen5.inc"
};
constexpr Costs kIceLake{
#include "src/targets/cpu/cores/ice_lake.inc"
};

const Costs& host_costs() {
  using enum x86::Family;
  const x86::Family family = x86::host_family();
  return family == zen3 ? kZen3 : family == zen4 ? kZen4 : family == zen5 ? kZen5 : kIceLake;
}

Core host_core() {
  const int64_t l2 = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return {std::max<int64_t>(sysconf(_SC_LEVEL1_DCACHE_SIZE), 32 << 10), l2 > 0 ? l2 : 512 << 10,
          x86::host_has_vnni(), x86::host_is_intel(), host_costs()};
}

/// The sum over a partition's parts of cost(size).
template <class Cost>
double sum_over(const Partition& partition, const Cost& cost) {
  const int64_t rest = partition.total % partition.part;
  return real(partition.total / partition.part) * cost(partition.part) +
         (rest > 0 ? cost(rest) : 0);
}

/// The factor for rows of A that lie in one or two sets of L1.
double crowding(double rows, int64_t row_bytes) {
  // Measured on Zen 5, with 14 rows in a set of 12 lines. Drawn problems are too seldom so to fit
  // it.
  constexpr double kEvictingEachOther = 1.6;
  if (row_bytes == 0 || row_bytes % (kWayBytes / 2) != 0 || rows <= 7) return 1;
  const bool overflows = row_bytes % kWayBytes == 0 && rows > real(l1_bytes() / kWayBytes + 1);
  return overflows ? kEvictingEachOther : costs().crowded_rows;
}

double tile_cycles(double rows, const x86::RowLayout& layout, int vector_bytes,
                   const MicroKernelShape& shape) {
  const double vectors = layout.plain + 0.5 * layout.folded;
  const Costs& cost = costs();
  const double per_output = shape.multiply == x86::Multiply::floats ? cost.tile_output : 4;
  const double multiplies = rows * shape.live_rows * vectors;
  const double loads =
      layout.plain + 1.5 * layout.folded +
      rows * shape.live_rows * ((layout.plain > 0 ? 1 : 0) + (layout.folded > 0 ? 0.5 : 0));
  const double row_bytes = vectors * vector_bytes;
  const double from_l2 =
      row_bytes * real(shape.steps) > real(l1_bytes()) ? row_bytes * cost.l2_byte : 0;
  const double step = std::max({from_l2, multiplies / kMultipliesPerCycle, loads * cost.load,
                                kMultiplyLatency / (layout.plain > 0 ? 1 : 2)}) +
                      cost.load_beside * loads;
  return real(shape.steps) * shape.live_steps * step * (layout.plain == 0 ? cost.folded : 1) *
             crowding(rows, shape.a_row_bytes) +
         rows * (vectors * per_output + 0.5 * layout.folded) + cost.tile;
}

}  // namespace

bool favours_streams() {
  return x86::host_family() == x86::Family::zen3 && !x86::host_is_intel();
}

Core& core() {
  static Core host = host_core();
  return host;
}

double fetch_cycles(double bytes, double set_bytes) {
  // A set stays in a cache in part, and less the larger it is.
  const auto missed = [&](double cache_bytes) {
    return std::clamp(set_bytes / cache_bytes - 0.5, 0.0, 1.0);
  };
  const Core& host = core();
  return bytes * (missed(real(host.l2_bytes)) * host.costs.l3_byte +
                  missed(host.costs.l3_megabytes * (1 << 20)) * host.costs.memory_byte);
}

double scattering(double run_bytes) {
  // Even a run that is shorter takes whole cache lines.
  constexpr double kLeastRunBytes = 256;
  return 1 + costs().run_start / std::max(run_bytes, kLeastRunBytes);
}

double store_cycles(double bytes, double set_bytes, double run_bytes) {
  return costs().stored * fetch_cycles(bytes, set_bytes) * scattering(run_bytes);
}

double awaited_output_cycles(double bytes, int64_t row_bytes, int64_t terms) {
  constexpr double kTermsThatHideIt = 48;
  if (bytes <= real(l1_bytes())) return 0;
  return bytes *
         (row_bytes % x86::kCacheLine == 0 ? costs().awaited_byte : costs().awaited_split_byte) *
         std::max(1 - real(terms) / kTermsThatHideIt, 0.0);
}

double streaming_cycles(double bytes, double run_bytes) {
  return bytes * (costs().streamed_byte + costs().streamed_run / run_bytes);
}

double product_cycles(const MicroKernelShape& shape, const x86::VectorType& vectors) {
  return costs().call +
         sum_over({shape.columns, int64_t{shape.panel_vectors} * vectors.lanes()},
                  [&](int64_t columns) {
                    const x86::RowLayout layout(vectors, shape.multiply, columns, shape.steps,
                                                shape.may_fold);
                    const int64_t most = layout.most_rows;
                    const int64_t tile_rows = even_part(shape.rows, most);
                    return sum_over({shape.scanlines, even_part(shape.scanlines, most / tile_rows)},
                                    [&](int64_t scanlines) {
                                      return sum_over({shape.rows, tile_rows}, [&](int64_t rows) {
                                        return tile_cycles(real(scanlines * rows), layout,
                                                           vectors.bytes, shape);
                                      });
                                    });
                  });
}

double dots_cycles(int64_t few, double rows, int64_t depth, const x86::VectorType& vectors) {
  // A wide load of a row most often crosses a cache line, and costs as much as one more vector.
  const double loads = real(ceil_div(few, 4)) * (vectors.bytes == 64 ? 1 : 0.25);
  const double per_step = costs().dots_multiply * (real(few) + loads);
  return costs().dots_call +
         rows * (per_step * real(ceil_div(depth, vectors.lanes())) + costs().dots_sum * real(few));
}

double EmittedPlan::estimated_seconds() const {
  const auto [less, more] = std::minmax(cycles_.arithmetic, cycles_.fetching);
  const double seconds = (costs().start + cycles_.moving + more + costs().exposed * less) / kHertz;
  // A plan serves every thread count, so of two that are close, the one with more to share wins.
  constexpr double kIndivisible = 0.1;
  const double worth_sharing = std::min(seconds / (4 * kLeastSecondsPerThread), 1.0);
  return seconds * (1 + kIndivisible * worth_sharing / real(items_));
}

std::string EmittedPlan::reason() const {
  return fmt::format("cycles: {:.3g} multiplying, {:.3g} moving data, {:.3g} fetching it",
                     cycles_.arithmetic, cycles_.moving, cycles_.fetching);
}

}  // namespace shapejit::cpu
