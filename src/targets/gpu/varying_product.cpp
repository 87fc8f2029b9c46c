#include "src/targets/gpu/varying_product.hpp"

#include <algorithm>

#include "src/targets/gpu/aligned_copy.hpp"

namespace shapejit::gpu {
namespace {

/// With room for the templates that reach furthest, and for a copy, which may reach further than a.
bool needs_wide_index(const Product& product) {
  const std::optional<AlignedCopy> copy = aligned_copy_of(product, product.a);
  const double reach =
      std::max(4 * product.reach(), copy ? copy->view.reach(product.samples, product.groups) : 0);
  return product.prelude(1, static_cast<int64_t>(std::min(reach, 0x1p62))).has_wide_index();
}

}  // namespace

VaryingProduct::VaryingProduct(const RunTimeExtent& extent, Exact exact)
    : exact_(std::move(exact)), example_(exact_(extent.steps.with_outputs(2))) {
  example_.extents = {.varying = extent.axis,
                      .are_wide = needs_wide_index(exact_(extent.probes.back().extent))};
  const Product longer = exact_(extent.steps.with_outputs(3));
  for (const auto view : {&Product::a, &Product::y}) {
    View& own = example_.*view;
    const View& other = longer.*view;
    // With per-sample filters, a batch is of samples and not of images.
    own.varies = extent.axis == Varying::w          ? View::Varies::width
                 : own.extents.n != other.extents.n ? View::Varies::images
                                                    : View::Varies::nothing;
    own.channel_stride_varies = own.strides.c != other.strides.c;
  }
  if (!example_.arithmetic.formula) return;
  // Strides that are written out may be the output's at one extent.
  Formula formula = *example_.arithmetic.formula;
  for (std::size_t i = 0; i < formula.operands.size(); ++i)
    formula.operands[i].is_like_output &= longer.arithmetic.formula->operands[i].is_like_output;
  example_.arithmetic.formula = std::make_shared<const Formula>(formula);
}

SharedProduct VaryingProduct::at(int64_t extent) const {
  Product product = exact_(extent);
  product.extents = example_.extents;
  for (const auto view : {&Product::a, &Product::b, &Product::y})
    restore_strides(product.*view, example_.*view);
  Arithmetic& arithmetic = product.arithmetic;
  if (arithmetic.formula) arithmetic.formula = with_strides_restored(*arithmetic.formula);
  arithmetic.formula_cost = example_.arithmetic.formula_cost;
  return std::make_shared<const Product>(product);
}

void VaryingProduct::restore_strides(View& view, const View& example) const {
  view.varies = example.varies;
  view.channel_stride_varies = example.channel_stride_varies;
  if (view.varies == View::Varies::images) view.strides.n = example.strides.n;
  if (view.varies == View::Varies::width) view.strides.w = example.strides.w;
  if (example_.extents.varying == Varying::batch) view.sample_stride = example.sample_stride;
}

SharedFormula VaryingProduct::with_strides_restored(const Formula& formula) const {
  Formula restored = *example_.arithmetic.formula;
  for (std::size_t i = 0; i < restored.operands.size(); ++i) {
    Broadcast& operand = restored.operands[i];
    // One that is like the output has its offsets, and a batch is outermost.
    if (operand.is_like_output || example_.extents.varying == Varying::batch) continue;
    operand.strides.n = formula.operands[i].strides.n;
    operand.depth_stride = formula.operands[i].depth_stride;
    operand.strides.h = formula.operands[i].strides.h;
  }
  return std::make_shared<const Formula>(std::move(restored));
}

}  // namespace shapejit::gpu
