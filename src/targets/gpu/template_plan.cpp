#include "src/targets/gpu/template_plan.hpp"

#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"
#include "src/targets/gpu/templates.hpp"

namespace shapejit::gpu {
namespace {

/// As in templates/cuda/common/operands.cuh.
struct KernelOperands {
  const std::byte *a, *b, *bias, *residual;
  std::byte* y;
  Quantization quantization;
};

class Launcher final : public Executable {
 public:
  /// `function` is null if this machine has no such GPU.
  Launcher(std::unique_ptr<cuda::Function> function, std::size_t code_bytes, Packer a, Packer b)
      : function_(std::move(function)),
        code_bytes_(code_bytes),
        a_(std::move(a)),
        b_(std::move(b)) {}

  const cuda::Function* function() const { return function_.get(); }

  Footprint footprint() const override {
    return {.code_bytes = code_bytes_, .packed_w = b_.packing, .packed_x = a_.packing};
  }

  void pack(Input which, const std::byte* source, std::byte* packed) const override {
    (which == Input::x ? a_ : b_).fill(source, packed);
  }

  void run(const Call& call) const override {
    KernelOperands operands{call.x, call.w, call.bias, call.residual, call.y, *call.quantization};
    function_->launch(&operands, {call.x, call.w}, call.stream);
  }

 private:
  std::unique_ptr<cuda::Function> function_;
  std::size_t code_bytes_;
  Packer a_, b_;
};

}  // namespace

double TemplatePlan::estimated_seconds() const {
  return estimate(product().gpu, product().memory_bytes(), demand()).seconds;
}

std::string TemplatePlan::reason() const {
  const Demand asked = demand();
  return fmt::format("{} tiles, {} to an SM at once, bound by {}", asked.tiles, asked.resident,
                     estimate(product().gpu, product().memory_bytes(), asked).limit);
}

bool TemplatePlan::leaves_room() const {
  if (is_generic()) return false;
  const Demand asked = demand();
  return !product().packed_b.empty() &&
         2 * asked.tiles <= product().gpu.multiprocessors * std::min<int64_t>(asked.resident, 2);
}

Code TemplatePlan::compile(const std::string& symbol, Listings* listings) const {
  return {cuda::compiler_version(),
          {compile_template(template_name(), symbol, prelude(), leaves_room(), product().gpu,
                            listings)},
          symbol};
}

cuda::LaunchShape TemplatePlan::shape_on_device() const {
  cuda::LaunchShape shape = launch_shape(cuda::devices()[product().device].multiprocessors);
  if (is_generic()) shape.given = prelude().given();
  return shape;
}

std::unique_ptr<Executable> TemplatePlan::load(const Code& code, Listings* /*listings*/) const {
  std::unique_ptr<cuda::Function> function;
  if (const int device = product().device; device >= 0)
    function = load_template(code, 0, shape_on_device(), product().gpu, device);
  return std::make_unique<Launcher>(std::move(function), loaded_bytes(code.object(0)),
                                    packer_of_a(product()), packer_of_b(product(), weight_order()));
}

std::unique_ptr<Executable> TemplatePlan::load_sharing(const Executable& loaded) const {
  std::unique_ptr<cuda::Function> function;
  if (const cuda::Function* code = dynamic_cast<const Launcher&>(loaded).function())
    function = std::make_unique<cuda::Function>(*code, shape_on_device());
  return std::make_unique<Launcher>(std::move(function), 0, packer_of_a(product()),
                                    packer_of_b(product(), weight_order()));
}

std::unique_ptr<Plan> TemplatePlan::if_served(std::unique_ptr<TemplatePlan> own,
                                              const TemplatePlan& exemplar) {
  if (!own->prelude().has_source_of(exemplar.prelude())) return nullptr;
  return own;
}

}  // namespace shapejit::gpu
