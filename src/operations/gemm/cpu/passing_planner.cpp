// The plans of a passing product, and what each costs.
#include <array>

#include "src/operations/gemm/cpu/passing.hpp"
#include "src/targets/cpu/streaming.hpp"
#include "templates/chains.hpp"

namespace shapejit::gemm {
namespace {

/// Enough rows to pay for a call, in whole tiles.
cpu::Partition rows_for(const PassingBlocking& b, int64_t outputs, int64_t least_tiles) {
  const int64_t m = b.geometry.gemm.m;
  const int64_t tiles =
      std::clamp<int64_t>(outputs / (b.tile_rows() * b.columns.size(0)), least_tiles, 64);
  if (m <= (tiles + 1) * b.tile_rows()) return {m, m};
  return {m, tiles * b.tile_rows()};
}

void add_plans_holding(PassingBlocking b, int64_t held_bytes, Plans& plans) {
  constexpr int64_t kLeastColumns = 256;
  constexpr int64_t kOutputsOfACall = 2048;
  const Gemm& gemm = b.geometry.gemm;
  const int64_t held = held_bytes / b.vectors.lane_bytes;
  b.columns = cpu::cut(gemm.n, std::max(held / gemm.k, kLeastColumns), b.panel());
  b.depth = cpu::cut(
      gemm.k,
      std::max(held / round_up(b.columns.size(0), b.panel()), ceil_div(gemm.k, kLongestChain)),
      b.vectors.lanes());
  // A panel that comes from L2 serves a few tiles from L1.
  const bool leaves_l1 =
      b.columns.size(0) * b.depth.size(0) * b.vectors.lane_bytes > cpu::l1_bytes() / 2;
  if (b.b == Source::scratch && b.panels().bytes_for(b.columns.size(0)) > cpu::kMostScratchBytes)
    return;
  // The blocked plans are better at fetching a large B that is packed already.
  if (b.b == Source::prepacked && b.depth.count() > 1) return;
  b.rows = rows_for(b, kOutputsOfACall, leaves_l1 && gemm.k > 4 ? 4 : 1);
  const auto add = [&] {
    auto plan = cpu::plan_of(b);
    if (std::ranges::count(plans, plan->name(), &Plan::name) == 0) plans.push_back(std::move(plan));
  };
  add();
  if (b.bytes_of(b.geometry.c) < cpu::kLeastStreamedBytes || b.depth.count() > 1 ||
      b.geometry.c.column_stride != 1 || b.geometry.formula || gemm.beta != 0 || gemm.residual ||
      gemm.k > cpu::kLongestStreamedSum)
    return;
  b.is_streamed = true;
  // The block of B stays in L1, and so do the outputs on their way out.
  const int64_t room = cpu::l1_bytes() * 2 / 3 / b.vectors.lane_bytes;
  b.columns = cpu::cut(gemm.n, room / (b.tile_rows() + gemm.k), b.panel());
  b.rows = rows_for(b, room / 3, 1);
  add();
}

}  // namespace

cpu::Cycles PassingBlocking::estimate() const {
  const cpu::Costs& costs = cpu::costs();
  const auto& [a_bytes, b_bytes, c_bytes] =
      std::array{bytes_of(geometry.a), bytes_of(geometry.b), bytes_of(geometry.c)};
  const double all_bytes = a_bytes + b_bytes + (is_streamed ? 0 : c_bytes);
  const double batch = real(geometry.gemm.batch);
  const double calls = batch * rows.real_count() * columns.real_count() * depth.real_count();
  const double held = real(round_up(columns.size(0), panel()) * depth.size(0) * vectors.lane_bytes);
  const double in_use =
      held + (is_streamed ? real(rows.size(0) * columns.size(0) * vectors.lane_bytes) : 0);
  const double products =
      cpu::product_cycles({1, rows.size(0), columns.size(0), depth.size(0), panel_vectors,
                           x86::Multiply::floats, geometry.a.row_stride * vectors.lane_bytes,
                           geometry.a.column_stride == 1 &&
                               (b != Source::in_place || geometry.b.column_stride == 1)},
                          vectors) +
      (in_use > real(cpu::l1_bytes()) * 3 / 4
           ? held * costs.passing_held_byte * (b == Source::in_place ? 2 : 1)
           : 0);

  double moving = costs.driver_start + calls * costs.passing_call +
                  real(depth.count()) * transposed_output_cycles(geometry) +
                  (geometry.a.column_stride != 1 && a_bytes > real(cpu::l1_bytes())
                       ? real(ceil_div(geometry.gemm.n, panel())) * a_bytes *
                             reread_column_cycles(geometry.a, depth.size(0), vectors.lane_bytes)
                       : 0);
  double fetching = costs.passing_fetch *
                    cpu::fetch_cycles(real(columns.count()) * a_bytes, all_bytes) *
                    cpu::scattering(run_bytes(geometry.a, rows.size(0), depth.size(0), vectors));
  const bool repacks = depth.count() > 1 || columns.count() > 1;
  const double b_passes = real(ceil_div(rows.count(), parts_together())) *
                          (repacks ? batch / real(geometry.b.distinct()) : 1);
  const double b_fetch =
      cpu::fetch_cycles(b_passes * b_bytes, all_bytes) *
      cpu::scattering(run_bytes(geometry.b, depth.size(0), columns.size(0), vectors));
  // The first rows wait for a packed block. In place, B is a few streams that hardware follows.
  (b == Source::in_place ? fetching : moving) += b_fetch;
  if (b == Source::scratch) moving += packing_cycles(geometry.b, b_passes * b_bytes, vectors);
  if (b == Source::in_place && geometry.b.column_stride != 1)
    moving +=
        costs.reread_transposed *
        transposing_cycles(geometry.b, b_bytes / real(geometry.b.distinct()) * batch, vectors);
  const double c_run = run_bytes(geometry.c, rows.size(0), columns.size(0), vectors);
  if (is_streamed) {
    moving += cpu::streaming_cycles(c_bytes, c_run);
  } else {
    fetching += cpu::store_cycles(c_bytes, all_bytes, c_run);
  }
  // Measured on Zen 3, for rows of A that all lie in the same sets of L1.
  constexpr double kSharingSets = 1.04;
  const bool shares_sets = geometry.a.row_stride * vectors.lane_bytes % cpu::kWayBytes == 0 &&
                           a_bytes > real(cpu::l2_bytes());
  return {calls * products * costs.passing_product * (shares_sets ? kSharingSets : 1), moving,
          fetching};
}

void add_passing_plans(const Geometry& geometry, x86::Isa isa, Plans& plans) {
  const Gemm& gemm = geometry.gemm;
  if (is_quantized(gemm.dtype) || gemm.k == 0 ||
      (gemm.prepack != Prepack::none && gemm.prepack != Prepack::b))
    return;
  x86::VectorType vectors(isa, size_of(gemm.dtype));
  const bool prepacked = gemm.prepack == Prepack::b;
  // A wide vector's masked stores would cross many cache lines.
  if (!prepacked && gemm.n * vectors.lane_bytes <= 32 && gemm.k < 8) vectors.bytes = 32;
  PassingBlocking b{geometry,
                    vectors,
                    {gemm.dtype, gemm.dtype, x86::Multiply::floats},
                    packed_panel_vectors(gemm.n, vectors),
                    prepacked ? Source::prepacked : Source::scratch};
  Plans own;
  add_plans_holding(b, cpu::l2_bytes() / 2, own);
  add_plans_holding(b, cpu::l2_bytes() / 8, own);
  // Prefetchers can follow that many rows of B. A transposed B suits only one tile of rows.
  constexpr int64_t kMostStreams = 32;
  constexpr int64_t kRowsThatPayForPacking = 48;
  constexpr int64_t kRowsBesideATransposition = 10;
  const bool transposes = geometry.b.column_stride != 1;
  if (!prepacked && (transposes ? gemm.m <= kRowsBesideATransposition
                                : gemm.k <= kMostStreams && gemm.m <= kRowsThatPayForPacking)) {
    b.b = Source::in_place;
    if (transposes) b.panel_vectors = 1;
    add_plans_holding(b, cpu::l2_bytes() / 8, own);
  }
  std::ranges::move(own, std::back_inserter(plans));
}

}  // namespace shapejit::gemm
