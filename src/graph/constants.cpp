#include "src/graph/constants.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "src/graph/loaded.hpp"

namespace shapejit {
namespace graph {
namespace {

/// By the CPU's own kernels, which need no compiler.
Buffer host_values_of(const ConstantForm& form, const ReadConstant& read) {
  const Node& node = form.recipe->result();
  if (node.op == Op::constant) return read(node);
  const Buffer values(Target(), count_of(node.shape) * size_of(node.dtype));
  const Planned planned{
      Schedule(form.recipe->network, {.is_for_cuda = false, .folds_constants = false}),
      {},
      {output(node.name, node.dtype, dense_axes(node.shape))}};
  std::vector<Kernel> kernels;
  for (const Step& step : planned.schedule.steps)
    kernels.push_back(form.runtime.compile(step.problem));
  Constants sources(form.runtime, Target(), std::make_shared<WeightsState>(std::cref(read)));
  const LoadedGraph loaded = load(planned, kernels, Target(), sources);
  const Buffer workspace(Target(), loaded.workspace_size);
  loaded.run(std::vector<const void*>(), {values.data()}, {.workspace = workspace});
  return values;
}

}  // namespace

SharedForm Constants::form_of(const SharedRecipe& recipe, const Kernel* packer) {
  const std::string key = target_.name() + recipe->key;
  const std::scoped_lock lock(weights_->mutex);
  auto& forms = weights_->forms;
  for (auto [entry, end] = forms.equal_range(key); entry != end; ++entry) {
    const SharedForm form = entry->second.lock();
    if (form && form->suits(packer)) return *used_.insert(form).first;
  }
  // Whenever the count reaches a power of 2, so that the time stays proportional to it.
  if (std::has_single_bit(forms.size()))
    std::erase_if(forms, [](const auto& entry) { return entry.second.expired(); });
  const SharedForm form = made(recipe, packer);
  forms.emplace(key, form);
  return *used_.insert(form).first;
}

SharedForm Constants::made(const SharedRecipe& recipe, const Kernel* packer) const {
  ConstantForm form{recipe, runtime_};
  const Buffer host = host_values_of(form, weights_->read);
  if (packer != nullptr) {
    form.packer = *packer;
    form.packed = packer->pack(host.data());
  } else if (target_.is_cuda()) {
    form.plain = Buffer(target_, host.size());
    form.plain.upload(host.data());
  } else {
    form.plain = host;
  }
  return std::make_shared<const ConstantForm>(std::move(form));
}

}  // namespace graph

void WeightsState::refresh(const std::vector<std::string>& names) {
  std::set<std::string> changed;
  for (const std::string& name : names) changed.insert(lower_case(name));
  const auto has_changed = [&](const graph::Node& node) {
    return node.op == graph::Op::constant && changed.contains(node.name);
  };
  const std::scoped_lock lock(mutex);
  for (const auto& weak : forms | std::views::values) {
    const graph::SharedForm form = weak.lock();
    if (!form || std::ranges::none_of(form->recipe->network.nodes, has_changed)) continue;
    const Buffer host = graph::host_values_of(*form, read);
    form->packer ? form->packer->repack(form->packed, host.data())
                 : form->plain.upload(host.data());
  }
}

Weights::Weights(Read read)
    : state_(std::make_shared<WeightsState>([shared = std::make_shared<Read>(std::move(read))](
                                                const graph::Node& constant) {
        const Buffer values(Target(), graph::count_of(constant.shape) * size_of(constant.dtype));
        (*shared)(constant.name, values.data(), values.size());
        return values;
      })) {}

void Weights::refresh(const std::vector<std::string>& names) const {
  state_->refresh(names);
}

}  // namespace shapejit
