#include <algorithm>
#include <utility>

#include "src/operations/gemm/cpu/blocking.hpp"
#include "src/operations/gemm/cpu/narrow.hpp"
#include "src/operations/gemm/merged_batch.hpp"
#include "src/operations/gemm/planners.hpp"

namespace shapejit::gemm {
namespace {

/// Up to this extent a product is always one call, as Kernel::function promises.
constexpr int64_t kSmallExtent = 64;

bool is_small(const Gemm& gemm) {
  return std::max({gemm.m, gemm.n, gemm.k}) <= kSmallExtent;
}

cpu::Partition whole(int64_t extent) {
  return {extent, std::max<int64_t>(extent, 1)};
}

void add_one_call_plans(const Geometry& geometry, const cpu::Numerics& numerics, x86::Isa isa,
                        Plans& plans) {
  const Gemm& gemm = geometry.gemm;
  x86::VectorType vectors(isa, numerics.lane_bytes());
  // A half-empty vector only pays if the reduction is long enough to fold into its other half.
  if (gemm.n * vectors.lane_bytes <= (gemm.k >= 8 ? 16 : 32)) vectors.bytes = 32;
  const int64_t widest = geometry.b.column_stride != 1 ? 1 : isa == x86::Isa::avx512 ? 5 : 3;
  for (int width = 1; width <= std::min(widest, ceil_div(gemm.n, vectors.lanes())); ++width) {
    plans.push_back(
        cpu::plan_of(GemmBlocking{geometry, vectors, numerics, width, Source::in_place,
                                  Source::in_place, whole(gemm.m), whole(gemm.n), whole(gemm.k)}));
  }
}

std::vector<Source> sources(bool prepacked, bool readable_in_place) {
  if (prepacked) return {Source::prepacked};
  if (readable_in_place) return {Source::in_place, Source::scratch};
  return {Source::scratch};
}

std::vector<Source> sources_of_a(const Geometry& geometry, const cpu::Numerics& numerics) {
  const Gemm& gemm = geometry.gemm;
  const bool dense_rows = geometry.a.column_stride == 1;
  const bool readable =
      numerics.is_float() || (numerics.takes_input_as_is() && dense_rows && gemm.k % 4 == 0);
  // One strip of rows reads a packed B just once, and fastest from end to end. Packing A would cut
  // that run into blocks.
  if (readable && dense_rows && gemm.prepack == Prepack::b && gemm.m <= GemmBlocking::kStripRows)
    return {Source::in_place};
  return sources(gemm.prepack == Prepack::a || gemm.prepack == Prepack::ab, readable);
}

/// A block of the reduction is `deeper` times what keeps B's panel in L1.
GemmBlocking blocked(const Geometry& geometry, const cpu::Numerics& numerics, x86::Isa isa,
                     Source a, Source b, int64_t deeper) {
  const Gemm& gemm = geometry.gemm;
  const x86::VectorType vectors(isa, numerics.lane_bytes());
  // A packed B depends on n alone, so that kernels of another m can use it.
  const bool transposes = b == Source::in_place && geometry.b.column_stride != 1;
  const int width = static_cast<int>(std::min<int64_t>(transposes                ? 1
                                                       : isa == x86::Isa::avx512 ? 4
                                                                                 : 2,
                                                       ceil_div(gemm.n, vectors.lanes())));
  const int64_t panel = int64_t{width} * vectors.lanes();

  // The panel in use takes two thirds of L1, and the block of A half of L2. With few rows, B is
  // best read straight through.
  const int64_t l2_elements = cpu::l2_bytes() / numerics.operand_bytes();
  const bool streams_b = a != Source::scratch && b != Source::scratch &&
                         (transposes || gemm.m <= GemmBlocking::kStripRows);
  const int64_t l1_depth =
      std::min<int64_t>(cpu::l1_bytes() * 2 / 3 / (panel * vectors.lane_bytes), 384);
  int64_t most_depth =
      b == Source::in_place ? 32 : l1_depth / vectors.lanes() * vectors.lanes() * deeper;
  // Packing a transposed B for few rows is mostly fetching it, which goes best in long runs.
  if (transposes || (b == Source::scratch && geometry.b.column_stride != 1 && gemm.m <= 256))
    most_depth = 1024;
  const bool one_depth =
      !numerics.is_float() || (streams_b && (transposes || b == Source::prepacked));
  const cpu::Partition depth =
      one_depth ? whole(gemm.k) : cpu::cut(gemm.k, most_depth, vectors.lanes());
  // A narrow product has too few panels for the threads to share, so its rows are cut as well.
  constexpr int64_t kEnoughItems = 8;
  const int64_t row_blocks = ceil_div(kEnoughItems, gemm.batch * ceil_div(gemm.n, panel));
  const int64_t most_rows = std::clamp<int64_t>(
      std::min(l2_elements / 2 / depth.part, ceil_div(gemm.m, row_blocks)), 48, 1024);
  return {geometry,
          vectors,
          numerics,
          width,
          a,
          b,
          cpu::cut(gemm.m, most_rows, GemmBlocking::kStripRows),
          {gemm.n, panel},
          depth};
}

}  // namespace

std::string GemmBlocking::parameters() const {
  if (is_one_call()) return fmt::format("{} panel={}", numerics.name(), panels().width);
  constexpr std::string_view kSources[] = {"in_place", "scratch", "prepacked"};
  return fmt::format("{} block={}x{}x{} a={} b={}", numerics.name(), rows.part, columns.part,
                     depth.part, kSources[static_cast<int>(a)], kSources[static_cast<int>(b)]);
}

cpu::Cycles GemmBlocking::estimate() const {
  const Gemm& gemm = geometry.gemm;
  const double batch = real(gemm.batch);
  const double blocks = real(gemm.m) / real(rows.size(0)) * real(gemm.n) / real(columns.size(0)) *
                        real(std::max<int64_t>(depth.count(), 1));
  const double products = blocks * cpu::product_cycles({1, rows.size(0), columns.size(0),
                                                        ceil_div(depth.size(0), numerics.depth()),
                                                        panel_vectors, numerics.multiply},
                                                       vectors);

  const double a_bytes = real(gemm.m * gemm.k * numerics.operand_bytes());
  const double b_bytes = real(gemm.n * gemm.k * numerics.operand_bytes());
  const double c_bytes = real(gemm.m * gemm.n * numerics.lane_bytes());
  const double all_bytes = a_bytes + b_bytes + c_bytes;
  // Cycles to move a vector, which are several if it is transposed on the way.
  const auto per_byte = [&](const Matrices& matrices) {
    return (matrices.column_stride == 1 ? 1.5 : 5) / vectors.bytes;
  };
  double moving = is_one_call() ? 0 : 50 * blocks;
  if (a == Source::scratch)
    moving += a_bytes * per_byte(geometry.a) + cpu::fetch_cycles(a_bytes, all_bytes);
  if (b == Source::scratch)
    moving += real(rows.count()) *
              (1.5 * b_bytes * per_byte(geometry.b) + 1.5 * cpu::fetch_cycles(b_bytes, all_bytes));

  // Left in place, an operand beyond L1 comes in pieces that the prefetchers cannot follow.
  const double tiles = real(ceil_div(
      gemm.m, geometry.b.column_stride == 1 ? kStripRows : x86::registers_of(vectors.isa) - 6));
  const double panel_count = real(ceil_div(gemm.n, panels().width));
  const double a_block_span =
      real(rows.size(0)) * real(geometry.a.leading * numerics.operand_bytes());
  if (b == Source::in_place && (b_bytes > real(cpu::l1_bytes()) || geometry.b.column_stride != 1))
    moving += tiles * b_bytes * per_byte(geometry.b);
  if (b == Source::in_place)
    moving += cpu::fetch_cycles(b_bytes, all_bytes) * (is_one_call() ? tiles : 1);
  if (a == Source::in_place && a_bytes > real(cpu::l1_bytes())) {
    moving += panel_count * (geometry.a.column_stride == 1
                                 ? 0.3 * cpu::fetch_cycles(a_bytes, a_block_span)
                                 : a_bytes / 8);
  }
  // A small product must be one call, whatever the model's error.
  if (is_small(gemm) && !is_one_call()) moving += 2 * products;
  const bool panel_leaves_l1 =
      b != Source::in_place && rows.size(0) > kStripRows &&
      depth.size(0) / numerics.depth() * panels().row_bytes() > cpu::l1_bytes();
  return {batch * products * (panel_leaves_l1 ? 1.04 : 1), batch * moving,
          batch * cpu::fetch_cycles(real(rows.count()) * b_bytes + real(depth.count()) * c_bytes +
                                        (a == Source::in_place ? a_bytes : 0),
                                    all_bytes)};
}

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  const Gemm& gemm = geometry.gemm;
  cpu::Finisher::check_supported(geometry.formula.get(), gemm.dtype);
  const bool b_prepacked = gemm.prepack == Prepack::b || gemm.prepack == Prepack::ab;
  Plans plans;
  for (const cpu::Numerics& numerics :
       cpu::Numerics::options(gemm.dtype, gemm.out_dtype.value_or(gemm.dtype), gemm.k, "k", isa)) {
    // One call has no room for more threads.
    constexpr double kLargestOneCall = 1 << 21;
    if (numerics.is_float() && gemm.prepack == Prepack::none &&
        real(gemm.m * gemm.n) * real(gemm.k) <= kLargestOneCall) {
      add_one_call_plans(geometry, numerics, isa, plans);
    }
    for (const Source a : sources_of_a(geometry, numerics)) {
      for (const Source b : sources(b_prepacked, numerics.is_float())) {
        // Each block of the reduction is a pass over C, which costs once C has left L2.
        int64_t previous = 0;
        for (const int64_t deeper : {1, 2, 4, 6}) {
          const GemmBlocking blocking = blocked(geometry, numerics, isa, a, b, deeper);
          const bool is_new = blocking.depth.part != std::exchange(previous, blocking.depth.part);
          if (is_new && (!blocking.is_one_call() || plans.empty()))
            plans.push_back(cpu::plan_of(blocking));
          if (gemm.m * gemm.n * numerics.lane_bytes() < cpu::l2_bytes() / 2) break;
        }
      }
    }
  }
  if (!is_small(gemm)) add_narrow_plans(geometry, isa, plans);
  add_merged_plans(
      geometry, [&](const Geometry& merged) { return plan_on_cpu(merged, isa); }, plans);
  return plans;
}

}  // namespace shapejit::gemm
