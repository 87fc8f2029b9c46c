#include "src/graph/loaded.hpp"

namespace shapejit::graph {

Buffer Constants::plain(const Network& network, Id id) {
  const Network needed = network.needed_for({id}, false);
  Buffer& values = forms_of(needed).plain;
  if (values.data() != nullptr) return values;
  const Buffer host = on_host(needed);
  if (!target_.is_cuda()) return values = host;
  const Buffer uploaded(target_, host.size());
  uploaded.upload(host.data());
  return values = uploaded;
}

Packed Constants::packed(const Network& network, Id id, const Kernel& kernel) {
  const Network needed = network.needed_for({id}, false);
  std::vector<Packed>& all = forms_of(needed).packed;
  const auto found =
      std::ranges::find_if(all, [&](const Packed& one) { return kernel.accepts(one); });
  return found != all.end() ? *found : all.emplace_back(kernel.pack(on_host(needed).data()));
}

/// The ids of a constant's nodes differ from one extent to another, and so its key is how it is
/// made.
Constants::Forms& Constants::forms_of(const Network& needed) {
  std::string recipe;
  for (const Node& node : needed.nodes) {
    recipe += fmt::format("{} {} {} {} {} {} {} {}\n", node.op == Op::constant ? node.name : "",
                          static_cast<int>(node.op), shape_text(node.shape), to_text(node.dtype),
                          fmt::join(node.inputs, ","), to_text(node.numbers),
                          node.epilogue.text([](Id id) { return fmt::format("v{}", id); }),
                          node.problem ? node.problem->line() : "");
  }
  return by_recipe_[recipe];
}

/// By the CPU's own kernels, which need no compiler.
Buffer Constants::on_host(const Network& needed) const {
  const Node& node = needed[needed.outputs.front()];
  if (node.op == Op::constant) {
    const auto found = given_.find(node.name);
    if (found == given_.end())
      throw InvalidProblem("", "the constant has no values; give them with constant()",
                           "node " + node.name);
    return found->second;
  }
  const Buffer values(Target(), count_of(node.shape) * size_of(node.dtype));
  const Planned planned{needed,
                        Schedule(needed, {.is_for_cuda = false, .folds_constants = false}),
                        {},
                        {output(node.name, node.dtype, dense_axes(node.shape))}};
  std::vector<Kernel> kernels;
  for (const Step& step : planned.schedule.steps) kernels.push_back(runtime_.compile(step.problem));
  HostValues used;
  for (const Node& one : needed.nodes) {
    if (const auto found = given_.find(one.name); found != given_.end()) used.insert(*found);
  }
  Constants sources(runtime_, Target(), used);
  const LoadedGraph loaded = load(planned, kernels, Target(), sources);
  const Buffer workspace(Target(), loaded.workspace_size);
  loaded.run(std::vector<const void*>(), {values.data()}, {.workspace = workspace});
  return values;
}

}  // namespace shapejit::graph
