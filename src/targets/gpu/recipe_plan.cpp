#include "src/targets/gpu/recipe_plan.hpp"

#include <algorithm>
#include <ranges>

#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/device.hpp"
#include "src/targets/gpu/call_workspace.hpp"

namespace shapejit::gpu {

struct RecipePlan::Loaded final : Executable {
  struct Step {
    cuda::Function function;
    std::vector<int64_t> given_words;
    Addresses views;
    std::vector<MappedView> maps;
  };

  Footprint footprint() const override {
    return {.code_bytes = code_bytes,
            .scratch_bytes = CallWorkspace::padded(workspace_bytes),
            .packed = {{{}, weights}}};
  }

  void pack(std::size_t /*input*/, const std::byte* source, std::byte* packed,
            void* stream) const override {
    const std::array<cuda::Function::Argument, 2> arguments = {{{&source}, {&packed}}};
    queue_packing(packer.value(), arguments, packed, stream);
  }

  void run(const Call& call) const override {
    const CallWorkspace workspace(call, workspace_bytes, device);
    for (const Step& step : steps) {
      layout::NestArguments operands{};
      std::ranges::transform(step.views, operands.views, [&](const Address& view) {
        return view.slot == Address::kWorkspace ? workspace.at(view.offset)
                                                : call.pointers[view.slot];
      });
      std::array<cuda::Function::Argument, cuda::Function::kMostArguments> arguments{{{&operands}}};
      std::size_t count = 1;
      if (!step.given_words.empty()) arguments[count++] = {step.given_words.data()};
      for (const auto& [view, map] : step.maps) arguments[count++] = {operands.views[view], &map};
      step.function.launch(std::span(arguments).first(count), call.stream);
    }
  }

  std::vector<Step> steps;              ///< Empty if this machine has no such GPU.
  std::vector<cuda::Prelude> preludes;  ///< If any may be shared.
  Packing weights;
  std::optional<cuda::Function> packer;
  int64_t workspace_bytes = 0;
  std::size_t code_bytes = 0;
  int device = -1;
};

cuda::Prelude RecipePlan::prelude_of(std::size_t index) const {
  const RecipeStep& step = recipe_.steps[index];
  cuda::Prelude text(step.prelude.has_wide_index(),
                     {.names = given_.empty() ? std::vector<std::string>() : given_[index]});
  for (const auto& [name, value] : step.numbers) text.variable_index(name, value);
  return text.append(step.prelude);
}

template <class FunctionOf>
std::unique_ptr<RecipePlan::Loaded> RecipePlan::with_functions(
    const FunctionOf& function_of) const {
  auto own = std::make_unique<Loaded>();
  own->workspace_bytes = recipe_.workspace_bytes;
  own->weights = recipe_.weights;
  own->device = device_;
  for (std::size_t i = 0; i < steps() && device_ >= 0; ++i) {
    const RecipeStep& step = recipe_.steps[i];
    cuda::LaunchShape shape = step.shape;
    if (step.persistent_blocks > 0) {
      shape.blocks =
          std::min(shape.blocks, step.persistent_blocks * cuda::devices()[device_].multiprocessors);
    }
    own->steps.push_back(
        {function_of(i, shape), prelude_of(i).given_words(), step.views, step.maps});
  }
  return own;
}

std::string RecipePlan::reason() const {
  const cuda::LaunchShape& first = recipe_.steps.front().shape;
  return fmt::format("{} blocks of {} threads; launches: {}", first.blocks, first.threads, steps());
}

std::string RecipePlan::generic_source() const {
  std::string all;
  for (std::size_t i = 0; i < steps(); ++i)
    all += prelude_of(i).including(recipe_.steps[i].template_name, {});
  return all;
}

Code RecipePlan::compile(const std::string& symbol, Listings* listings) const {
  Code code{cuda::compiler_version(), {}, symbol};
  for (std::size_t i = 0; i < steps(); ++i) {
    const RecipeStep& step = recipe_.steps[i];
    const bool leaves_room = given_.empty() && step.shape.blocks <= gpu_.multiprocessors;
    code.objects.push_back(compile_template(step.template_name, symbol, prelude_of(i), leaves_room,
                                            gpu_, i == 0 ? listings : nullptr));
  }
  return code;
}

std::unique_ptr<Executable> RecipePlan::load_from(const Code& code,
                                                  std::size_t first_object) const {
  auto own = with_functions([&](std::size_t i, const cuda::LaunchShape& shape) {
    return load_template(code, first_object + i, shape, gpu_, device_);
  });
  for (std::size_t i = 0; i < steps(); ++i) {
    own->code_bytes += loaded_bytes(code.object(first_object + i));
    if (!given_.empty()) own->preludes.push_back(prelude_of(i));
  }
  if (recipe_.weights.packed_bytes > 0 && device_ >= 0) {
    constexpr int64_t kThreads = layout::kPackThreads;
    own->packer = own->steps.front().function.sibling(
        "shapejit_pack", {ceil_div(recipe_.weights.packed_bytes / 4, kThreads), kThreads, 0});
  }
  return own;
}

std::unique_ptr<Executable> RecipePlan::load_sharing(const Executable& loaded) const {
  const auto& shared = dynamic_cast<const Loaded&>(loaded);
  if (steps() != shared.preludes.size()) return nullptr;
  for (std::size_t i = 0; i < steps(); ++i) {
    if (!prelude_of(i).has_source_of(shared.preludes[i])) return nullptr;
  }
  return with_functions([&](std::size_t i, const cuda::LaunchShape& shape) {
    return cuda::Function(shared.steps[i].function, shape);
  });
}

std::unique_ptr<Plan> plan_of(Recipe recipe, const Machine& machine) {
  return std::make_unique<RecipePlan>(std::move(recipe), machine);
}

std::unique_ptr<Plan> generic_plan_of(Recipe recipe, const Machine& machine) {
  GivenNames given;
  for (const RecipeStep& step : recipe.steps)
    std::ranges::copy(step.numbers | std::views::keys, std::back_inserter(given.emplace_back()));
  return std::make_unique<RecipePlan>(std::move(recipe), machine, std::move(given), true);
}

}  // namespace shapejit::gpu
