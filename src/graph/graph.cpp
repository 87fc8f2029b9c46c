#include "shapejit/graph.hpp"

#include "src/graph/program.hpp"

namespace shapejit {

void CompiledGraph::operator()(PointerList<const void*> inputs, PointerList<void*> outputs,
                               const CallOptions& options) const {
  if (options.extent) {
    at(*options.extent).loaded_->run(inputs, outputs, options);
  } else {
    loaded_->run(inputs, outputs, options);
  }
}

std::vector<KernelTime> CompiledGraph::profile(PointerList<const void*> inputs,
                                               PointerList<void*> outputs) const {
  return loaded_->profile(inputs, outputs);
}

CompiledGraph CompiledGraph::at(std::int64_t extent) const {
  require<InvalidArgument>(program_ != nullptr, "extent",
                           "is given, but the graph has no vary statement");
  require<InvalidArgument>(extent >= 1, "extent", "must be at least 1, got {}", extent);
  try {
    return {program_, program_->at(extent)};
  } catch (const InvalidProblem& error) {
    throw InvalidArgument("extent",
                          fmt::format("{} does not suit the graph: {}", extent, error.what()));
  }
}

const std::vector<OperandInfo>& CompiledGraph::inputs() const noexcept {
  return loaded_->inputs;
}

const std::vector<OperandInfo>& CompiledGraph::outputs() const noexcept {
  return loaded_->outputs;
}

std::size_t CompiledGraph::workspace_size() const noexcept {
  return loaded_->workspace_size;
}

const Target& CompiledGraph::target() const noexcept {
  return loaded_->target;
}

Graph::Graph(std::string_view statements) : source_(std::make_unique<GraphSource>()) {
  add(statements);
}
Graph::Graph(std::string_view statements, const Weights& weights) : Graph(statements) {
  source_->weights = weights.state_;
}
Graph::Graph(Graph&& other) noexcept = default;
Graph& Graph::operator=(Graph&& other) noexcept = default;
Graph::~Graph() = default;

Graph& Graph::add(std::string_view statements) {
  for (const std::string_view line : split(statements, "\r\n")) {
    if (const auto statement = graph::Statement::parse(line)) source_->add(*statement);
  }
  return *this;
}

Graph& Graph::constant(std::string_view name, const std::vector<std::int64_t>& shape, DType dtype,
                       const void* values) {
  const std::string own = lower_case(name);
  graph::check_name(own);
  check_enum("dtype", dtype);
  const auto refuse_unless = [&](bool condition, const std::string& cause) {
    if (!condition) throw InvalidProblem("", cause, "node " + own);
  };
  refuse_unless(!source_->weights, "the graph takes its constants' values from its Weights");
  refuse_unless(values != nullptr, "its values are missing");
  if (!source_->typical.ids.contains(own))
    add(fmt::format("{} = constant shape={} dtype={}", own, shape_text(shape), to_text(dtype)));
  const graph::Node& node = source_->typical.network[source_->typical.find("", own)];
  refuse_unless(node.op == graph::Op::constant && node.name == own,
                "an earlier node that is no constant has this name");
  refuse_unless(node.shape == shape && node.dtype == dtype,
                fmt::format("it is {} of {}, and its values are {} of {}", shape_text(node.shape),
                            to_text(node.dtype), shape_text(shape), to_text(dtype)));
  const Buffer copy(Target(), graph::count_of(shape) * size_of(dtype));
  copy.upload(values);
  source_->values.insert_or_assign(own, copy);
  return *this;
}

std::string Graph::text() const {
  std::string all;
  for (const graph::Statement& statement : source_->statements) all += statement.text + '\n';
  return all;
}

std::vector<ManifestRow> Graph::kernels(const Target& target, const GraphOptions& options) const {
  const graph::Planned planned = source_->plan(target, options);
  std::vector<ManifestRow> rows;
  for (const Problem& problem : source_->problems_of(planned, target, options))
    rows.push_back({problem.normalized(), planned.schedule.steps[rows.size()].name});
  return rows;
}

CompiledGraph Graph::compile(const Runtime& runtime, const Target& target,
                             const GraphOptions& options) const {
  Machine machine(target);
  machine.locate();
  machine.check_present();
  const Target located = machine.target();
  const graph::Planned planned = source_->plan(located, options);
  const std::vector<Problem> problems = source_->problems_of(planned, located, options);
  const std::vector<Kernel> kernels = graph::compile_all(
      planned.schedule.steps, [&](std::size_t i) { return runtime.compile(problems[i], located); });
  graph::Constants constants(runtime, located, source_->weights_to_compile());
  if (!source_->typical.varies)
    return {nullptr,
            std::make_shared<const LoadedGraph>(load(planned, kernels, located, constants))};

  const auto program = std::make_shared<GraphProgram>(*source_, runtime, located, options,
                                                      std::move(constants), planned, kernels);
  return {program, program->at(source_->typical.extent.value())};
}

}  // namespace shapejit
