#include "src/targets/cpu/model.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>

#include "src/targets/cpu/partition.hpp"

namespace shapejit::cpu {
namespace {

constexpr double kMultipliesPerCycle = 2;
constexpr double kLoadsPerCycle = 1.5;
constexpr double kMultiplyLatency = 4;
constexpr double kL2BytesPerCycle = 26;

/// What one core gets from beyond its L2.
struct Uncore {
  double l3_bytes_per_cycle, memory_bytes_per_cycle;
  double l3_bytes;  ///< The part of it that the core can count on.
  double exposed;   ///< The share of the lesser of fetching and arithmetic that is not hidden.
};

/// Measured on Zen 5, and on Ice Lake for the mesh that joins the cores of Intel's servers.
const Uncore& uncore() {
  static const bool mesh = x86::host_has(x86::Isa::avx512) && __builtin_cpu_is("intel");
  static const Uncore host = mesh ? Uncore{7, 3.8, 10 << 20, 0.55} : Uncore{20, 9, 16 << 20, 0.3};
  return host;
}

/// The sum over a partition's parts of cost(size).
template <class Cost>
double sum_over(const Partition& partition, const Cost& cost) {
  const int64_t rest = partition.total % partition.part;
  return real(partition.total / partition.part) * cost(partition.part) +
         (rest > 0 ? cost(rest) : 0);
}

double tile_cycles(double rows, const x86::RowLayout& layout, int vector_bytes,
                   const MicroKernelShape& shape) {
  const double vectors = layout.plain + 0.5 * layout.folded;
  // Loads never issue quite for free beside the multiplications.
  constexpr double kPerLoad = 0.09;
  constexpr double kPerTile = 12;
  const double per_output = shape.multiply == x86::Multiply::floats ? 1 : 4;
  const double multiplies = rows * vectors;
  const double loads = layout.plain + 1.5 * layout.folded +
                       rows * ((layout.plain > 0 ? 1 : 0) + (layout.folded > 0 ? 0.5 : 0));
  const double row_bytes = vectors * vector_bytes;
  const double from_l2 =
      row_bytes * real(shape.steps) > real(l1_bytes()) ? row_bytes / kL2BytesPerCycle : 0;
  const double step = std::max({from_l2, multiplies / kMultipliesPerCycle, loads / kLoadsPerCycle,
                                kMultiplyLatency / (layout.plain > 0 ? 1 : 2)}) +
                      kPerLoad * loads;
  // Rows a multiple of 2 KB apart crowd into one or two sets of L1.
  constexpr double kCrowding = 1.15;
  const bool crowded = shape.a_row_bytes > 0 && shape.a_row_bytes % 2048 == 0 && rows > 7;
  return real(shape.steps) * step * (crowded ? kCrowding : 1) +
         rows * (vectors * per_output + 0.5 * layout.folded) + kPerTile;
}

}  // namespace

int64_t l1_bytes() {
  static const int64_t reported = sysconf(_SC_LEVEL1_DCACHE_SIZE);
  return std::max<int64_t>(reported, 32 << 10);
}

int64_t l2_bytes() {
  static const int64_t reported = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return reported > 0 ? reported : 512 << 10;
}

double fetch_cycles(double bytes, double set_bytes) {
  // A set stays in a cache in part, and less the larger it is.
  const auto missed = [&](double cache_bytes) {
    return std::clamp(set_bytes / cache_bytes - 0.5, 0.0, 1.0);
  };
  const Uncore& host = uncore();
  return bytes *
         (missed(real(l2_bytes())) / host.l3_bytes_per_cycle +
          missed(host.l3_bytes) * (1 / host.memory_bytes_per_cycle - 1 / host.l3_bytes_per_cycle));
}

double product_cycles(const MicroKernelShape& shape, const x86::VectorType& vectors) {
  constexpr double kPerCall = 20;
  return kPerCall +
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

double EmittedPlan::estimated_seconds() const {
  const auto [less, more] = std::minmax(cycles_.arithmetic, cycles_.fetching);
  // A plan serves every thread count, so of two that are close, the one with more to share wins.
  constexpr double kIndivisible = 0.1;
  return (cycles_.moving + more + uncore().exposed * less) * (1 + kIndivisible / real(items_)) /
         kHertz;
}

std::string EmittedPlan::reason() const {
  return fmt::format("cycles: {:.3g} multiplying, {:.3g} moving data, {:.3g} fetching it",
                     cycles_.arithmetic, cycles_.moving, cycles_.fetching);
}

}  // namespace shapejit::cpu
