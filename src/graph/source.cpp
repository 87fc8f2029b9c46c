#include "src/graph/source.hpp"

#include "src/graph/rewrites.hpp"
#include "src/runtime/problem_access.hpp"
#include "src/runtime/request.hpp"

namespace shapejit {

using graph::Network;
using graph::Planned;

namespace {

/// On a GPU only some transposed convolutions have code for a run-time extent.
bool is_served(const Problem& varying, const Target& target) {
  const Conv* conv = varying.as<Conv>();
  try {
    return conv == nullptr || conv->pass == ConvPass::forward || !plans(varying, target).empty();
  } catch (const UnsupportedProblem&) {
    return false;
  }
}

}  // namespace

void GraphSource::add(const graph::Statement& statement) {
  typical.add(statement);
  statements.push_back(statement);
}

std::shared_ptr<WeightsState> GraphSource::weights_to_compile() const {
  if (weights) return weights;
  return std::make_shared<WeightsState>([given = values](const graph::Node& constant) {
    const auto found = given.find(constant.name);
    if (found == given.end())
      throw InvalidProblem("", "the constant has no values; give them with constant()",
                           "node " + constant.name);
    return found->second;
  });
}

Planned GraphSource::plan(const Target& target, const GraphOptions& options,
                          std::optional<int64_t> extent) const {
  graph::Elaboration resized{.extent = extent};
  for (std::size_t i = 0; extent && i < statements.size(); ++i) resized.add(statements[i]);
  const Network& given = (extent ? resized : typical).network;
  require(!given.outputs.empty(), "output",
          "the graph has none; add a statement such as: output y");
  Network network = given.needed_for(given.outputs, true);
  if (options.fuse) {
    network = with_attentions_joined(
        with_normalizations_joined(with_gelus_joined(std::move(network))), target.is_cuda());
    if (std::ranges::count(network.nodes, graph::Op::narrow_linear, &graph::Node::op) > 0)
      network = with_gated_layers_joined(network);
    network = with_products_merged(with_elementwise_fused(network, target.is_cuda()));
  }
  // These depend on the sizes, and a run-time extent needs the same kernels at all of them.
  if (options.fuse && !typical.varies)
    network = with_bands(with_gates_in_filters(network), target.is_cuda());
  if (options.fuse && !typical.varies && target.is_cuda())
    network = with_activations_in_loads(std::move(network));
  Planned planned{graph::Schedule(network, {target.is_cuda(), typical.varies})};
  for (const graph::Node& node : given.nodes) {
    if (node.op == graph::Op::input)
      planned.inputs.push_back({node.name, Role::input, node.dtype, node.shape, node.numbers});
    planned.node_extents.push_back(node.shape);
    if (node.op == graph::Op::slice) planned.node_extents.push_back(node.numbers);
  }
  for (const graph::Id id : given.outputs) {
    planned.outputs.push_back(output(typical.output_names[planned.outputs.size()], given[id].dtype,
                                     dense_axes(given[id].shape)));
  }
  return planned;
}

std::vector<Problem> GraphSource::problems_of(const Planned& typical_plan, const Target& target,
                                              const GraphOptions& options) const {
  const auto exact_problems = [](const Planned& planned) {
    std::vector<Problem> problems;
    for (const graph::Step& step : planned.schedule.steps) problems.push_back(step.problem);
    return problems;
  };
  std::vector<Problem> problems = exact_problems(typical_plan);
  if (!typical.varies) return problems;
  // What a layer has in common at two other values follows the extent. 1 is no guide, as its normal
  // forms lose strides.
  std::vector<std::vector<Problem>> samples;
  const int64_t usual = typical.extent.value();
  for (const int64_t extent : {usual, 2 * usual, 3 * usual, usual / 2, usual - 1}) {
    try {
      if (extent > 1 && samples.size() < 2)
        samples.push_back(exact_problems(plan(target, options, extent)));
    } catch (const InvalidProblem&) {
      continue;
    }
  }
  if (samples.size() < 2 || samples[0].size() != problems.size() ||
      samples[1].size() != problems.size())
    return problems;
  for (std::size_t i = 0; i < problems.size(); ++i) {
    if (samples[0][i].line() == samples[1][i].line()) continue;
    const auto others = graph::varying_forms_of(samples[1][i], target);
    for (const auto& [layer, form] : graph::varying_forms_of(samples[0][i], target)) {
      if (others.contains(layer) && is_served(form, target)) problems[i] = form;
    }
  }
  return problems;
}

std::map<std::string, Problem> graph::varying_forms_of(const Problem& problem,
                                                       const Target& target) {
  // An attention's normal form writes out the strides that would follow.
  const Problem plain = problem.as<Attention>() != nullptr ? problem : problem.normalized();
  std::map<std::string, Problem> forms;
  for (const Problem& form : ProblemAccess::varying_forms(plain))
    forms.emplace(Request(form, target).layer().line, form);
  return forms;
}

}  // namespace shapejit
