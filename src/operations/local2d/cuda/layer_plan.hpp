// The host's side of templates/cuda/local/local_block.cuh.
#pragma once

#include <array>

#include "src/operations/local2d/cuda/tiling.hpp"
#include "src/targets/gpu/template_plan.hpp"

namespace shapejit::local2d {

using SharedGeometry = std::shared_ptr<const Geometry>;

/// Whether the next grid may start at once. Its blocks are spread evenly if both grids fit whole,
/// or if each waits for an SM of its own.
constexpr bool starts_next_early(int64_t blocks, int64_t resident, int64_t multiprocessors) {
  return resident == 1 || 2 * blocks <= multiprocessors * resident;
}

/// A plan of any of the layer's templates.
class LayerPlan : public gpu::TemplatePlan {
 public:
  LayerPlan(gpu::SharedProduct shared, SharedGeometry geometry)
      : TemplatePlan(std::move(shared)), geometry_(std::move(geometry)) {}

 protected:
  const Geometry& geometry() const { return *geometry_; }
  /// The constants that the templates have in common.
  cuda::Prelude layer_prelude(const WarpGrid& grid) const;

 private:
  bool leaves_room() const final;
  /// What is prefetched of each input.
  std::array<int64_t, 2> early_bytes() const;
  int64_t reach_of_invalid_taps() const;

  SharedGeometry geometry_;
};

/// Adds the plans of local_rows.cu, if it can do the layer.
void add_row_plans(const gpu::SharedProduct& product, const SharedGeometry& geometry, Plans& plans);

}  // namespace shapejit::local2d
