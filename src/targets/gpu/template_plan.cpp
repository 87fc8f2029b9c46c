#include "src/targets/gpu/template_plan.hpp"

#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"

namespace shapejit::gpu {
namespace {

using Arguments = layout::Arguments<std::byte, std::byte, std::byte>;

struct PackingEntry {
  const char *kernel, *order;
};
/// As in templates/cuda/packing/pack.cuh.
constexpr PackingEntry kPackingEntries[] = {{"shapejit_pack_a", "ORDER_OF_A"},
                                            {"shapejit_pack_b", "ORDER_OF_B"}};

}  // namespace

struct LoadedProduct final : Executable {
  Footprint footprint() const override {
    return {.code_bytes = code_bytes, .packed = {packers[0].packing, packers[1].packing}};
  }

  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    if (const auto& kernel = packing_kernels.at(input))
      packers.at(input).queue(*kernel, source, packed, stream);
  }

  void run(const Call& call) const override {
    if (!launcher) return;
    const Quantization& q = *call.quantization;
    Arguments arguments{
        call.x(),
        call.w(),
        call.bias(),
        call.residual(),
        call.y(),
        {q.x_scale, q.x_zero, call.w_scale(), q.r_scale, q.r_zero, q.y_scale, q.y_zero},
        {}};
    for (int i = 0; i < layout::kMostFormulaOperands; ++i)
      arguments.formula_operands[i] = call.formula_operand(i);
    // A specialized kernel has an empty struct in the script's place.
    const auto launch = [&](const auto& tail) {
      const struct {
        Arguments arguments;
        std::remove_cvref_t<decltype(tail)> last;
      } operands{arguments, tail};
      launcher->launch(&operands, {call.x(), call.w()}, call.stream);
    };
    script ? launch(*script) : launch(std::byte());
  }

  /// These are empty if this machine has no such GPU.
  std::optional<Launcher> launcher;
  std::array<std::optional<cuda::Function>, 2> packing_kernels;
  std::array<Packer, 2> packers;
  std::unique_ptr<layout::Script> script;
  std::size_t code_bytes = 0;
  /// That of its code, if that is given anything at run time.
  std::shared_ptr<const cuda::Prelude> prelude;
};

double TemplatePlan::estimated_seconds() const {
  return estimate(product().gpu, memory_bytes(), demand()).seconds;
}

std::string TemplatePlan::reason() const {
  const Demand asked = demand();
  return fmt::format("{} tiles, {} to an SM at once, bound by {}", asked.tiles, asked.resident,
                     estimate(product().gpu, memory_bytes(), asked).limit);
}

bool TemplatePlan::leaves_room() const {
  if (is_generic()) return false;
  const Demand asked = demand();
  return !product().packed_b.empty() &&
         2 * asked.tiles <= product().gpu.multiprocessors * std::min<int64_t>(asked.resident, 2);
}

std::array<Packer, 2> TemplatePlan::packers() const {
  return {packer_of_a(product()), product().packed_b.empty() ? Packer() : weight_packer()};
}

Code TemplatePlan::compile(const std::string& symbol, Listings* listings) const {
  std::string postlude;
  for (std::size_t input = 0; const Packer& packer : packers()) {
    if (packer && !packer.own_launch)
      postlude += fmt::format("#define {} {}\n", kPackingEntries[input].order, packer.order_name());
    ++input;
  }
  if (!postlude.empty()) postlude += "#include \"templates/cuda/packing/pack.cuh\"\n";
  return {cuda::compiler_version(),
          {compile_template(template_name(), symbol, prelude(), leaves_room(), product().gpu,
                            listings, postlude)},
          symbol};
}

cuda::LaunchShape TemplatePlan::shape_on_device() const {
  return launch_shape(cuda::devices()[product().device].multiprocessors);
}

std::unique_ptr<LoadedProduct> TemplatePlan::unloaded() const {
  auto loaded = std::make_unique<LoadedProduct>();
  loaded->packers = packers();
  if (is_generic())
    loaded->script =
        std::make_unique<layout::Script>(script_of(product().arithmetic.formula.get()));
  return loaded;
}

Launcher TemplatePlan::launcher(const cuda::Function& function, const cuda::Prelude* text) const {
  return {function, text != nullptr ? text->given_words() : std::vector<int64_t>(), tensor_maps()};
}

std::unique_ptr<Executable> TemplatePlan::load(const Code& code, Listings* /*listings*/) const {
  auto own = unloaded();
  own->code_bytes = loaded_bytes(code.object(0));
  if (is_generic() || product().varies()) own->prelude = std::make_shared<cuda::Prelude>(prelude());
  if (product().device < 0) return own;
  const cuda::Function function =
      load_template(code, 0, shape_on_device(), product().gpu, product().device);
  own->launcher = launcher(function, own->prelude.get());
  for (std::size_t input = 0; input < own->packers.size(); ++input) {
    if (const Packer& packer = own->packers[input])
      own->packing_kernels[input] =
          function.sibling(kPackingEntries[input].kernel, packer.launch_shape());
  }
  return own;
}

std::unique_ptr<Executable> TemplatePlan::load_sharing(const Executable& loaded) const {
  const auto& shared = dynamic_cast<const LoadedProduct&>(loaded);
  const cuda::Prelude text = prelude();
  if (!text.has_source_of(*shared.prelude)) return nullptr;
  auto own = unloaded();
  own->prelude = shared.prelude;
  if (!shared.launcher) return own;
  own->launcher = launcher({shared.launcher->function, shape_on_device()}, &text);
  for (std::size_t input = 0; input < own->packers.size(); ++input) {
    if (const auto& kernel = shared.packing_kernels[input])
      own->packing_kernels[input].emplace(*kernel, own->packers[input].launch_shape());
  }
  return own;
}

std::unique_ptr<Plan> TemplatePlan::if_served(std::unique_ptr<TemplatePlan> own,
                                              const TemplatePlan& exemplar) {
  if (!own->prelude().has_source_of(exemplar.prelude())) return nullptr;
  return own;
}

}  // namespace shapejit::gpu
