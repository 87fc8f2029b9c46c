#pragma once

#include "src/core/machine.hpp"
#include "src/core/plan.hpp"
#include "src/core/run_time_extent.hpp"
#include "src/operations/conv/geometry.hpp"

namespace shapejit::conv {

/// These take shared filters. Only those for CUDA may take an x_slope, and then give the plans that
/// apply it themselves.
Plans plan_on_cpu(const Geometry& given, x86::Isa isa);
/// Null for any other layer.
std::unique_ptr<Plan> plan_depthwise_volumes(const Geometry& geometry, x86::Isa isa);
Plans plan_weight_gradient_on_cpu(const Geometry& geometry, const Machine& machine);
Plans plan_on_cuda(const Geometry& geometry, const Machine& machine);
Plans plan_weight_gradient_on_cuda(const Geometry& geometry, const Machine& machine);

/// These two take a forward layer.
std::unique_ptr<Plan> generic_plan_on_cuda(const Geometry& geometry, const Geometry& exemplar,
                                           const Machine& machine);
std::unique_ptr<Plan> varying_plan_on_cuda(const RunTimeExtent& extent, const Resize<Conv>& resize,
                                           const Machine& machine);

/// For any problem. Each of the others states it as a simpler one, and comes back to this.
Plans plan(const Geometry& geometry, const Machine& machine);
Plans plan_each_sample(const Geometry& geometry, const Machine& machine);
Plans plan_with_activated_copy(const Geometry& geometry, const Machine& machine);
/// The gradient of unpadded 1x1 filters with a stride on the CPU, as a product of a copy of the
/// pixels that they read.
Plans plan_without_skipped_pixels(const Geometry& geometry, const Machine& machine);
/// A gradient of the weights on CUDA that first copies x to pixels of so many adjoining channels.
Plans plan_with_aligned_pixels(const Geometry& geometry, int64_t channels, const Machine& machine);
/// One that takes so many groups as one, and then drops the sums
/// between different groups.
Plans plan_with_bundled_groups(const Geometry& geometry, int64_t bundle, const Machine& machine);

}  // namespace shapejit::conv
