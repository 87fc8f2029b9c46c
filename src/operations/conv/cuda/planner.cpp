#include <algorithm>

#include "src/core/plan_per_extent.hpp"
#include "src/operations/conv/cuda/algorithms.hpp"
#include "src/operations/conv/planners.hpp"
#include "src/operations/conv2d/cuda/algorithms.hpp"
#include "src/targets/gpu/product_plans.hpp"
#include "src/targets/gpu/varying_plan.hpp"

namespace shapejit::conv {
namespace {

/// One tiling for every extent.
std::unique_ptr<Plan> varying_patched_plan(const RunTimeExtent& extent, const Geometry& typical,
                                           const gpu::VaryingProduct& product) {
  Plans plans;
  add_patched_plans(typical, product.at(extent.typical), plans);
  std::ranges::stable_sort(plans, {}, &Plan::estimated_seconds);
  for (auto& any : plans) {
    const auto plan = std::dynamic_pointer_cast<const gpu::TemplatePlan>(
        std::shared_ptr<const Plan>(std::move(any)));
    const auto plan_at = [=](int64_t value) { return plan->resized(product.at(value)); };
    if (plan_at(extent.probes.back().extent)) return plan_per_extent(extent, plan_at);
  }
  return nullptr;
}

}  // namespace

Plans plan_on_cuda(const Geometry& geometry, const Machine& machine) {
  const gpu::Product product = product_of(geometry, machine);
  Plans plans;
  add_patched_plans(geometry, std::make_shared<const gpu::Product>(product), plans);
  if (geometry.conv.x_slope != 1) return plans;
  if (geometry.scatters()) {
    add_sublayer_plans(geometry, machine, plans);
  } else {
    conv2d::add_plans(flattened(product), plans);
  }
  return plans;
}

std::unique_ptr<Plan> generic_plan_on_cuda(const Geometry& geometry, const Geometry& exemplar,
                                           const Machine& machine) {
  return gpu::generic_tiled_plan(
      {geometry.conv.align, exemplar.conv.align, [&](bool is_exemplar, int64_t alignment) {
         Geometry own = is_exemplar ? exemplar : geometry;
         own.conv.align = alignment;
         return product_of(own, machine);
       }});
}

std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent, const Resize<Conv>& resize,
                                           const Machine& machine) {
  const auto geometry_at = [=](int64_t value) {
    return std::make_from_tuple<Geometry>(resize(value));
  };
  const auto exact = [=](int64_t value) { return product_of(geometry_at(value), machine); };
  const Geometry typical = geometry_at(extent.typical);
  std::unique_ptr<Plan> patched = varying_patched_plan(extent, typical, {extent, exact});
  if (typical.scatters() || typical.conv.x_slope != 1) return patched;
  std::unique_ptr<Plan> other = gpu::varying_plan(extent, exact, conv2d::add_plans);
  const bool is_patched =
      !other || (patched && patched->estimated_seconds() < other->estimated_seconds());
  return std::move(is_patched ? patched : other);
}

}  // namespace shapejit::conv
