#pragma once

#include <memory>

#include "jit/nvrtc/function.hpp"
#include "src/targets/gpu/cost_model.hpp"
#include "src/targets/gpu/packing.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit::gpu {

using TensorMaps = std::array<std::optional<cuda::TensorMap>, 2>;

/// A plan that is one launch of a template in templates/cuda/.
class TemplatePlan : public Plan {
 public:
  explicit TemplatePlan(SharedProduct product) : product_(std::move(product)) {}

  double estimated_seconds() const final;
  std::string reason() const final;
  bool is_generic() const final { return product().extents.are_generic; }
  std::string packed_format() const final { return packers()[kSecondFactor].packing.format; }
  bool needs_compiler() const final { return true; }
  Code compile(const std::string& symbol, Listings* listings) const final;
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const final;

  std::unique_ptr<Executable> load_sharing(const Executable& loaded) const final;

  /// The same plan for another value of the run-time extent. Null if it cannot serve that, or if
  /// the template takes no such extent.
  virtual std::unique_ptr<TemplatePlan> resized(const SharedProduct& /*other*/) const {
    return nullptr;
  }

  /// `own`, if the generic code of the exemplar's plan is its code too; else null.
  static std::unique_ptr<Plan> if_served(std::unique_ptr<TemplatePlan> own,
                                         const TemplatePlan& exemplar);

 protected:
  const Product& product() const { return *product_; }
  Demand own_demand() const { return demand(); }

  /// A resized() that keeps all of the plan's members.
  template <class Derived>
  static std::unique_ptr<TemplatePlan> if_it_fits(const Derived& plan, const SharedProduct& other) {
    auto copy = std::make_unique<Derived>(plan);
    copy->product_ = other;
    return copy->fits() ? std::move(copy) : nullptr;
  }

 private:
  /// The file is templates/cuda/NAME.cu.
  virtual std::string_view template_name() const = 0;
  virtual cuda::Prelude prelude() const = 0;
  virtual Demand demand() const = 0;

  virtual double memory_bytes() const { return product().memory_bytes(); }
  /// Unused unless the weights are packed.
  virtual Packer weight_packer() const { return {}; }
  virtual TensorMaps tensor_maps() const { return {}; }
  /// Only a kernel whose blocks take tile after tile depends on the device's multiprocessors.
  virtual cuda::LaunchShape launch_shape(int64_t multiprocessors) const = 0;

  /// Whether the next grid may start at once. By default, if it could fetch packed weights
  /// meanwhile.
  virtual bool leaves_room() const;
  cuda::LaunchShape shape_on_device() const;
  /// Of A and B.
  std::array<Packer, 2> packers() const;
  /// With no code yet.
  std::unique_ptr<struct LoadedProduct> unloaded() const;
  Launcher launcher(const cuda::Function& function, const cuda::Prelude* text) const;

  SharedProduct product_;
};

}  // namespace shapejit::gpu
