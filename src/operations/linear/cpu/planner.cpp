#include "src/operations/linear/cpu/product.hpp"
#include "src/operations/linear/planners.hpp"
#include "src/targets/cpu/finisher.hpp"

namespace shapejit::linear {

cpu::Cycles Blocking::estimate() const {
  const Product& p = product;
  // With experts, as if rows were dealt to them evenly.
  const double blocks = real(p.batch() * std::max(rows.count(), std::min(p.experts, p.m())));
  const double weights = real(p.halves() * p.n()) * real(p.k);
  const double weight_bytes = weights * (p.bits != 0 ? real(p.bits) / 8 : size_of(p.w.dtype));
  const double all_rows = real(p.batch()) * real(p.m());
  const double tiles = std::max(blocks, all_rows / x86::WideningProduct::most_rows(vectors.isa));
  const double cycles_of_a_vector = uses_dots ? 0.7 * all_rows + blocks : 0.5 * all_rows + tiles;
  const double lanes_added = uses_dots ? 3 * all_rows * real(p.halves() * p.n()) : 0;
  const double widened_panels = p.is_packed || uses_dots ? 0 : 4 * blocks * weights;
  return {cycles_of_a_vector * weights / vectors.lanes() + lanes_added,
          (widened_panels + all_rows * real(p.k + 4 * p.n())) / vectors.lanes() +
              30 * all_rows * real(columns.count()),
          cpu::fetch_cycles(blocks * weight_bytes, real(p.matrices()) * weight_bytes)};
}

Plans plan_product(const Product& product, x86::Isa isa) {
  cpu::Finisher::check_supported(product.formula.get(), DType::f32);
  constexpr int64_t kColumns = 256;
  constexpr int64_t kMostRows = 192;
  constexpr int64_t kMostRowsOfDots = 8;
  const x86::VectorType vectors(isa);
  const int64_t tile = x86::WideningProduct::most_rows(isa);
  // The widened rows stay in L2, unless that leaves less than a tile.
  const int64_t row_bytes = (product.k + 1) * x86::kFloatBytes;
  const int64_t most_rows =
      std::min(std::clamp(cpu::l2_bytes() / 2 / row_bytes / tile * tile, tile, kMostRows),
               std::max<int64_t>(cpu::kMostScratchBytes / 2 / row_bytes, 1));
  // A narrow layer still has a few blocks for threads to share.
  const cpu::Partition columns{product.n(), product.n() >= 4 * kColumns ? kColumns : kColumns / 2};
  Plans plans;
  plans.push_back(
      cpu::plan_of(Blocking{product, vectors, false,
                            cpu::cut(product.m(), most_rows, std::min(tile, most_rows)), columns}));
  if (!product.is_packed && product.w.term_stride == 1 && product.k > 0)
    plans.push_back(cpu::plan_of(
        Blocking{product, vectors, true,
                 cpu::cut(product.m(), std::min(most_rows, kMostRowsOfDots), 1), columns}));
  return plans;
}

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  const Linear& op = geometry.op;
  require<UnsupportedProblem>(!geometry.is_fp8(), "dtype", "the CPU has no kernel for e4m3");
  const auto [expert, row, term] = geometry.strides_of_experts(geometry.w());
  const DType out = geometry.out_dtype();
  return plan_product(
      {.x = {op.dtype, 0, geometry.x().front().stride, 1},
       .w = {geometry.w_dtype(), expert, row, term},
       .y = geometry.y_as_images(),
       .k = op.k,
       .is_packed = geometry.is_low_bit() || op.prepack,
       .formula = geometry.formula,
       .epilogue = {.half_out = out != DType::f32 ? std::optional(out) : std::nullopt},
       .experts = op.experts,
       .gate = op.gate,
       .bits = op.bits,
       .group = op.group,
       .has_zeros = op.zeros,
       .scales_slot = geometry.w_scales_slot(),
       .zeros_slot = geometry.w_zeros_slot(),
       .offsets_slot = geometry.offsets_slot()},
      isa);
}

}  // namespace shapejit::linear
