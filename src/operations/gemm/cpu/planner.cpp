#include <algorithm>
#include <utility>

#include "src/operations/gemm/cpu/blocking.hpp"
#include "src/operations/gemm/cpu/narrow.hpp"
#include "src/operations/gemm/cpu/passing.hpp"
#include "src/operations/gemm/merged_batch.hpp"
#include "src/operations/gemm/planners.hpp"
#include "src/operations/linear/cpu/product.hpp"
#include "src/targets/cpu/finisher.hpp"
#include "templates/chains.hpp"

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
  const bool transposes = b == Source::in_place && geometry.b.column_stride != 1;
  const int width = transposes ? 1 : packed_panel_vectors(gemm.n, vectors);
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
  // Totals takes sums whose columns adjoin, so any other C has no more blocks than a chain.
  if (geometry.c.column_stride != 1)
    most_depth = std::max(most_depth, ceil_div(gemm.k, kLongestChain));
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

/// Keeps a small product in one call, whatever the model's error and its coefficients.
double handicap_cycles(const GemmBlocking& b, double products) {
  const Gemm& gemm = b.geometry.gemm;
  if (!is_small(gemm) || b.is_one_call() || b.geometry.is_swapped) return 0;
  const bool has_function =
      b.numerics.is_float() && gemm.batch == 1 && gemm.prepack == Prepack::none;
  // More than one call could take with no vectors at all.
  return has_function ? 8 * real((gemm.m + 8) * (gemm.n + 8) * (gemm.k + 8)) : 2 * products;
}

/// An A that is left in place is read again for each panel.
double rereading_a_cycles(const GemmBlocking& b, double a_bytes) {
  if (a_bytes <= real(cpu::l1_bytes())) return 0;
  const Matrices& a = b.geometry.a;
  const double block_span = real(b.rows.size(0)) * real(a.leading * b.numerics.operand_bytes());
  return real(ceil_div(b.geometry.gemm.n, b.panels().width)) *
         (a.column_stride == 1
              ? cpu::costs().reread_rows * cpu::fetch_cycles(a_bytes, block_span)
              : reread_column_cycles(a, b.depth.size(0), b.numerics.operand_bytes()) * a_bytes);
}

Plans plan_with_halves(const Geometry& geometry, x86::Isa isa) {
  const auto& [gemm, formula, a, b, c, is_swapped] = geometry;
  require<UnsupportedProblem>(gemm.prepack == Prepack::none || gemm.prepack == Prepack::b,
                              "prepack", "with halves the CPU packs only b");
  const auto if_half = [](DType dtype) {
    return type_of(dtype).is_half() ? std::optional(dtype) : std::nullopt;
  };
  return linear::plan_product(
      {.x = {gemm.dtype, a.batch_stride, a.row_stride, a.column_stride},
       .w = {gemm.dtype, b.batch_stride, b.column_stride, b.row_stride},
       .y = geometry.c_as_images(),
       .k = gemm.k,
       .is_packed = gemm.prepack == Prepack::b,
       .formula = formula,
       .epilogue = {.alpha = gemm.alpha,
                    .beta = gemm.beta,
                    .bias = gemm.bias,
                    .residual = gemm.residual,
                    .act = function_of(gemm.act),
                    .half_out = if_half(gemm.out_dtype.value_or(gemm.dtype)),
                    .half_bias = if_half(gemm.dtype)}},
      isa);
}

}  // namespace

std::string GemmBlocking::parameters() const {
  const char* const swapped = geometry.is_swapped ? " swapped" : "";
  if (is_one_call()) return fmt::format("{} panel={}{}", numerics.name(), panels().width, swapped);
  return fmt::format("{} block={}x{}x{} a={} b={}{}", numerics.name(), rows.part, columns.part,
                     depth.part, name_of(a), name_of(b), swapped);
}

cpu::Cycles GemmBlocking::estimate() const {
  const Gemm& gemm = geometry.gemm;
  const double batch = real(gemm.batch);
  const double blocks = real(gemm.m) / real(rows.size(0)) * real(gemm.n) / real(columns.size(0)) *
                        real(std::max<int64_t>(depth.count(), 1));
  const bool may_fold = (a != Source::in_place || geometry.a.column_stride == 1) &&
                        (b != Source::in_place || geometry.b.column_stride == 1);
  const double products =
      blocks * cpu::product_cycles(
                   {1, rows.size(0), columns.size(0), ceil_div(depth.size(0), numerics.depth()),
                    panel_vectors, numerics.multiply, 0, may_fold},
                   vectors);

  const double a_bytes = real(gemm.m * gemm.k * numerics.operand_bytes());
  const double b_bytes = real(gemm.n * gemm.k * numerics.operand_bytes());
  const double c_bytes = real(gemm.m * gemm.n * numerics.lane_bytes());
  const cpu::Costs& costs = cpu::costs();
  // A batch's matrices are not read again before the others have passed.
  const double set_bytes = a_bytes * real(geometry.a.distinct()) +
                           b_bytes * real(geometry.b.distinct()) + c_bytes * batch;
  double moving = (is_one_call() ? 0 : costs.driver_start / batch + costs.blocked_call * blocks) +
                  real(depth.count()) * transposed_output_cycles(geometry) / batch;
  double fetching = 0;
  // A tile fetches its own outputs, which a short sum then waits for.
  constexpr int64_t kShortSum = 32;
  (gemm.k < kShortSum ? moving : fetching) +=
      cpu::store_cycles(c_bytes, set_bytes,
                        run_bytes(geometry.c, rows.size(0),
                                  is_one_call() ? panels().width : columns.size(0), vectors));
  moving += cpu::awaited_output_cycles(c_bytes * batch, geometry.c.leading * numerics.lane_bytes(),
                                       gemm.k) /
            batch;
  // Each later block of the reduction is another pass over the sums of some rows.
  if (c_bytes / rows.real_count() > real(cpu::l2_bytes() / 2))
    fetching +=
        cpu::fetch_cycles(real(std::max<int64_t>(depth.count() - 1, 0)) * c_bytes, set_bytes);
  const double a_fetch =
      cpu::fetch_cycles(a_bytes, set_bytes) *
      cpu::scattering(run_bytes(geometry.a, rows.size(0), depth.size(0), vectors));
  if (a == Source::scratch) {
    moving += packing_cycles(geometry.a, a_bytes, vectors) + a_fetch;
  } else {
    fetching += a == Source::in_place ? a_fetch : cpu::fetch_cycles(a_bytes, set_bytes);
  }
  const double b_fetch =
      real(rows.count()) *
      cpu::fetch_cycles(b_bytes, rows.count() > 1
                                     ? b_bytes + (a_bytes + c_bytes) / rows.real_count()
                                     : set_bytes);
  if (b == Source::scratch)
    moving += real(rows.count()) * 1.5 * packing_cycles(geometry.b, b_bytes, vectors);

  // Left in place, an operand beyond L1 comes in pieces that the prefetchers cannot follow.
  const double tiles = real(ceil_div(
      gemm.m, geometry.b.column_stride == 1 ? kStripRows : x86::registers_of(vectors.isa) - 6));
  if (b == Source::in_place && (b_bytes > real(cpu::l1_bytes()) || geometry.b.column_stride != 1))
    moving += tiles *
              (b_bytes / vectors.bytes * costs.reread_b_vector +
               (geometry.b.column_stride == 1
                    ? 0
                    : costs.reread_transposed * transposing_cycles(geometry.b, b_bytes, vectors)));
  if (fetches_next_b()) {
    fetching += costs.next_b_fetch * b_fetch;
  } else if (b == Source::prepacked) {
    fetching += b_fetch;
  } else {
    moving += b_fetch * (is_one_call() ? tiles : 1) * costs.packed_b_fetch;
  }
  if (a == Source::in_place) moving += rereading_a_cycles(*this, a_bytes);
  moving += handicap_cycles(*this, products);
  const bool panel_leaves_l1 =
      b != Source::in_place && rows.size(0) > kStripRows &&
      depth.size(0) / numerics.depth() * panels().row_bytes() > cpu::l1_bytes();
  return {batch * products * (panel_leaves_l1 ? costs.deep_panel : 1), batch * moving,
          batch * fetching};
}

void add_blocked_plans(const Geometry& geometry, const cpu::Numerics& numerics, x86::Isa isa,
                       Plans& plans) {
  const Gemm& gemm = geometry.gemm;
  const bool b_prepacked = gemm.prepack == Prepack::b || gemm.prepack == Prepack::ab;
  for (const Source a : sources_of_a(geometry, numerics)) {
    for (const Source b : sources(b_prepacked, numerics.is_float())) {
      // Each block of the reduction is a pass over C, which costs once C has left L2.
      int64_t previous = 0;
      for (const int64_t deeper : {1, 2, 4, 6}) {
        const GemmBlocking blocking = blocked(geometry, numerics, isa, a, b, deeper);
        const bool is_new = blocking.depth.part != std::exchange(previous, blocking.depth.part);
        // A swapped plan's blocks grow with k. Any other in one call is among add_one_call_plans().
        const bool is_wanted =
            geometry.is_swapped
                ? blocking.panels().panel_bytes() + blocking.a_bytes(blocking.rows.size(0)) <=
                      cpu::kMostScratchBytes
                : !blocking.is_one_call() || plans.empty();
        if (is_new && is_wanted) plans.push_back(cpu::plan_of(blocking));
        if (gemm.m * gemm.n * numerics.lane_bytes() < cpu::l2_bytes() / 2) break;
      }
    }
  }
}

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  const Gemm& gemm = geometry.gemm;
  const Type& in = type_of(gemm.dtype);
  const Type& out = type_of(gemm.out_dtype.value_or(gemm.dtype));
  if (in.is_f32_or_half() && out.is_f32_or_half() && (in.is_half() || out.is_half()))
    return plan_with_halves(geometry, isa);
  cpu::Finisher::check_supported(geometry.formula.get(), gemm.dtype);
  const auto ways =
      cpu::Numerics::options(gemm.dtype, gemm.out_dtype.value_or(gemm.dtype), gemm.k, "k", isa);
  const bool takes_any_order = ways.front().is_float() && gemm.prepack == Prepack::none;
  Plans plans;
  // One call has no room for more threads.
  constexpr double kLargestOneCall = 1 << 21;
  if (takes_any_order && real(gemm.m * gemm.n) * real(gemm.k) <= kLargestOneCall)
    add_one_call_plans(geometry, ways.front(), isa, plans);
  for (const cpu::Numerics& numerics : ways) add_blocked_plans(geometry, numerics, isa, plans);
  if (!is_small(gemm)) {
    add_narrow_plans(geometry, isa, plans);
    add_passing_plans(geometry, isa, plans);
    // Swapping pays for storing C across its vectors by fuller lanes, or by transposing less.
    const bool may_gain = gemm.ta || gemm.tb || gemm.n < std::min(gemm.m, kSmallExtent);
    if (takes_any_order && may_gain && gemm.k > 0) {
      add_passing_plans(geometry.swapped(), isa, plans);
      add_blocked_plans(geometry.swapped(), ways.front(), isa, plans);
    }
  }
  add_merged_plans(
      geometry, [&](const Geometry& merged) { return plan_on_cpu(merged, isa); }, plans);
  return plans;
}

}  // namespace shapejit::gemm
