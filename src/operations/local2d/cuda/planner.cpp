// Specializes templates/cuda/local/local_product.cu and local_weights.cu.
#include <numeric>

#include "src/core/operation.hpp"

#include "src/operations/local2d/cuda/layer_plan.hpp"
#include "src/operations/local2d/cuda/tiling.hpp"
#include "src/operations/local2d/planners.hpp"

namespace shapejit::local2d {
namespace {

using gpu::View;

/// The views tell the epilogue where y is, and the cost model how much memory moves.
gpu::Product product_of(const Geometry& geometry, int64_t alignment, const Machine& machine) {
  const Local2d& layer = geometry.layer;
  require<UnsupportedProblem>(type_of(layer.dtype).is_float(), "dtype",
                              "local2d on CUDA takes f32, f16 or bf16, not {}",
                              to_text(layer.dtype));
  const auto arithmetic = gpu::Arithmetic::of(layer, geometry.formula);

  const auto view_of = [&](const Images& images, DType dtype) {
    const auto [n, c, h, w] = images.extents;
    View view({n, c / layer.groups, h, w}, images.strides, dtype, alignment);
    view.is_of_images = true;
    if (layer.groups > 1) view.group_stride = view.extents.c * images.strides.c;
    return view;
  };
  View x = view_of(geometry.x, layer.dtype);
  const View y = view_of(geometry.y, arithmetic.out);
  const int64_t filters = geometry.group_outputs();
  const int64_t group_weights = geometry.weights() / layer.groups;
  View w({group_weights / filters, filters, 1, 1}, {filters, 1}, layer.dtype, alignment);
  if (layer.groups > 1) w.group_stride = group_weights;

  gpu::Product product{gpu::Architecture(machine), machine.device, arithmetic, x, w, y};
  product.groups = layer.groups;
  if (geometry.pass == Pass::backward_data) {
    std::swap(product.a, product.y);
  } else {
    product.a.window = geometry.window;
  }
  if (geometry.pass == Pass::backward_weights) std::swap(product.b, product.y);
  require<UnsupportedProblem>(product.reach() < 0x1p62, "x_strides",
                              "with this pad and stride, offsets would pass 64 bits");
  return product;
}

/// The weights that one access takes.
int64_t access_of(const gpu::Product& product, const Tiling& tiling) {
  if (tiling.work.pass == Pass::backward_data) return 1;
  const View& weights = tiling.work.pass == Pass::forward ? product.b : product.y;
  return std::gcd(weights.access_along_channels(), tiling.tile_k);
}

class StagedPlan final : public LayerPlan {
 public:
  StagedPlan(const gpu::SharedProduct& shared, const SharedGeometry& layer, const Tiling& tiling,
             int64_t access)
      : LayerPlan(shared, layer), tiling_(tiling), access_(access) {}

  std::string algorithm() const override { return tiling_.algorithm(); }
  std::string parameters() const override { return tiling_.parameters(); }

 private:
  std::string_view template_name() const override {
    return geometry().pass == Pass::backward_weights ? "local/local_weights"
                                                     : "local/local_product";
  }
  gpu::Demand demand() const override { return demand_of(tiling_, access_, product().gpu); }
  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    return {tiling_.blocks(), tiling_.launched_threads(), tiling_.shared_bytes()};
  }

  cuda::Prelude prelude() const override {
    const Work& work = tiling_.work;
    return layer_prelude(tiling_)
        .variable_index("kTapsH", work.taps.h)
        .variable_index("kTapsW", work.taps.w)
        .fixed_int("kPatchStep", work.patch_step)
        .variable_index("kPixelStep", work.pixel_step)
        .fixed_int("kLoaderWarps", tiling_.loader_warps)
        .fixed_int("kChunkC", tiling_.chunk_c)
        .fixed_int("kChunkH", tiling_.chunk_taps.h)
        .fixed_int("kChunkW", tiling_.chunk_taps.w)
        .fixed_int("kPaddedDepth", tiling_.padded_depth())
        .fixed_int("kPixelBytes", tiling_.pixel_bytes())
        .fixed_int("kFilterRowBytes", tiling_.filter_row_bytes())
        .fixed_int("kAccess", access_)
        .variable_index("kChunks", tiling_.chunks())
        .variable_index("kSteps", tiling_.steps())
        .fixed_int("kStages", tiling_.stages)
        .fixed_int("kSharedBytes", tiling_.shared_bytes());
  }

  Tiling tiling_;
  int64_t access_;
};

}  // namespace

Plans plan_on_cuda(const Geometry& geometry, const Machine& machine) {
  const Local2d& layer = geometry.layer;
  const auto product = std::make_shared<const gpu::Product>(
      product_of(geometry, alignment_of(layer, machine), machine));
  const auto shared = std::make_shared<const Geometry>(geometry);
  Plans plans;
  for (const Tiling& tiling : candidate_tilings(Work(geometry), product->gpu))
    plans.push_back(
        std::make_unique<StagedPlan>(product, shared, tiling, access_of(*product, tiling)));
  add_row_plans(product, shared, plans);
  require<UnsupportedProblem>(!plans.empty(), "x",
                              "the output needs more blocks than one launch has; split the layer");
  return plans;
}

std::unique_ptr<Plan> generic_plan_on_cuda(const Geometry& geometry, const Geometry& exemplar,
                                           const Machine& machine) {
  const gpu::GenericProducts products(
      geometry.layer.align, exemplar.layer.align, [&](bool is_exemplar, int64_t alignment) {
        return product_of(is_exemplar ? exemplar : geometry, alignment, machine);
      });
  const Tiling tiling = generic_tiling(Work(geometry));
  const int64_t access = access_of(products.exemplar, tiling);
  if (access > access_of(products.own, tiling) || tiling.blocks() > kMaxExtent) return nullptr;
  const auto plan_of = [&](const gpu::Product& product, const Geometry& layer) {
    return std::make_unique<StagedPlan>(std::make_shared<gpu::Product>(product),
                                        std::make_shared<Geometry>(layer),
                                        generic_tiling(Work(layer)), access);
  };
  return gpu::TemplatePlan::if_served(plan_of(products.own, geometry),
                                      *plan_of(products.exemplar, exemplar));
}

}  // namespace shapejit::local2d
