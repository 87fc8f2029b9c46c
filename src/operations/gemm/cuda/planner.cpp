// States a GEMM as a product, and collects the plans of every template that suits it.
#include "src/core/operation.hpp"
#include "src/operations/gemm/cuda/doubles.hpp"
#include "src/operations/gemm/maps.hpp"
#include "src/operations/gemm/merged_batch.hpp"
#include "src/operations/gemm/planners.hpp"
#include "src/targets/gpu/product_plans.hpp"
#include "src/targets/gpu/varying_plan.hpp"

namespace shapejit::gemm {
namespace {

using gpu::View;

View view_of(const Matrices& matrices, Axis rows, Axis columns, DType dtype, int64_t alignment) {
  View view({rows.extent, columns.extent, 1, 1},
            {rows.stride, columns.extent > 1 ? columns.stride : 1}, dtype, alignment);
  if (matrices.batch > 1) view.sample_stride = matrices.batch_stride;
  return view;
}

/// A packed A has dense rows, padded with zeros to whole 16-byte pieces.
View packed_rows(const View& source, DType dtype) {
  const int64_t length = round_up(source.extents.c, source.widest_access());
  View packed({source.rows(), length, 1, 1}, {length, 1}, dtype, 16);
  if (source.sample_stride != 0) packed.sample_stride = source.rows() * length;
  return packed;
}

gpu::Product product_of(const Geometry& geometry, int64_t alignment, const Machine& machine) {
  const auto& [gemm, formula, a, b, c, is_swapped] = geometry;
  auto arithmetic = gpu::Arithmetic::of(gemm, formula);
  arithmetic.alpha = gemm.alpha;
  arithmetic.beta = gemm.beta;
  if (arithmetic.is_quantized()) check_quantized(gemm.dtype, arithmetic.out, gemm.k, "k");
  gpu::Product product{
      .gpu = gpu::Architecture(machine),
      .device = machine.device,
      .arithmetic = arithmetic,
      .a = view_of(a, {gemm.m, a.row_stride}, {gemm.k, a.column_stride}, gemm.dtype, alignment),
      .b = view_of(b, {gemm.n, b.column_stride}, {gemm.k, b.row_stride}, gemm.dtype, alignment),
      .y = view_of(c, {gemm.m, c.row_stride}, {gemm.n, 1}, arithmetic.out, alignment),
      .samples = gemm.batch};

  const auto packs = [prepack = gemm.prepack, k = gemm.k](Prepack operand) {
    return k > 0 && (prepack == operand || prepack == Prepack::ab);
  };
  if (packs(Prepack::b)) {
    product.packed_b = fmt::format("cuda gemm {} {}x{}x{}", to_text(gemm.dtype),
                                   product.b.sample_stride != 0 ? gemm.batch : 1, gemm.k, gemm.n);
  }
  if (packs(Prepack::a))
    product.source_of_a = std::exchange(product.a, packed_rows(product.a, gemm.dtype));

  return product;
}

}  // namespace

Plans plan_on_cuda(const Geometry& geometry, const Machine& machine) {
  const Gemm& gemm = geometry.gemm;
  Plans plans;
  if (gemm.dtype == DType::f64) {
    plans = plan_doubles(geometry, machine);
  } else {
    add_product_plans(gpu::Route(std::make_shared<const gpu::Product>(
                          product_of(geometry, alignment_of(gemm, machine), machine))),
                      plans);
    add_outer_plans(geometry, machine, plans);
  }
  add_merged_plans(
      geometry, [&](const Geometry& merged) { return plan_on_cuda(merged, machine); }, plans);
  require<UnsupportedProblem>(!plans.empty(), "m",
                              "the output needs more blocks than one launch has; split the batch");
  return plans;
}

std::unique_ptr<Plan> generic_plan_on_cuda(const Geometry& geometry, const Geometry& exemplar,
                                           const Machine& machine) {
  return gpu::generic_tiled_plan(
      {geometry.gemm.align, exemplar.gemm.align, [&](bool is_exemplar, int64_t alignment) {
         return product_of(is_exemplar ? exemplar : geometry, alignment, machine);
       }});
}

std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent, const Resize<Gemm>& resize,
                                           const Machine& machine) {
  if (resize(extent.typical).first.dtype == DType::f64)
    return plan_varying_doubles(extent, resize, machine);
  const auto exact = [=](int64_t m) {
    const auto [gemm, formula] = resize(m);
    return product_of(Geometry(gemm, formula), alignment_of(gemm, machine), machine);
  };
  return gpu::varying_plan(extent, exact, [](const gpu::SharedProduct& product, Plans& plans) {
    add_product_plans(gpu::Route(product), plans);
  });
}

}  // namespace shapejit::gemm
