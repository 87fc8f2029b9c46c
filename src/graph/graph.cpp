#include "shapejit/graph.hpp"

#include "src/graph/interpolation.hpp"
#include "src/graph/loaded.hpp"

namespace shapejit {

/// What the handles of a graph with a run-time extent share.
struct GraphProgram {
  static constexpr std::size_t kMostBytes = 32 << 20;

  /// The kernel of an exact problem, from code that is there already if any serves it.
  Kernel kernel_of(const Problem& problem) const {
    for (const auto& [layer, form] : graph::varying_forms_of(problem, target)) {
      const auto found = varying.find(layer);
      if (found == varying.end()) continue;
      if (auto sized = LoadedKernel::of(found->second)->at(form.typical_extent()))
        return LoadedKernel::handle(std::move(sized), Origin::memory);
    }
    if (typical_lines.contains(problem.line())) return runtime.compile(problem, target);
    return runtime.compile_generic(problem, target);
  }

  /// So that the first calls with other extents find the generic code that they need.
  void compile_generic_code(const graph::Planned& typical_plan) {
    for (const graph::Step& step : typical_plan.schedule.steps)
      typical_lines.insert(step.problem.line());
    const int64_t typical = source.typical.extent.value();
    // Odd and even extents have accesses of different widths.
    for (const int64_t extent : {typical + 1, typical - 1, round_up(typical + 1, 8)}) {
      try {
        if (extent > 1 && target.is_cuda()) kernels_of(source.plan(target, options, extent));
      } catch (const InvalidProblem&) {
        continue;
      }
    }
  }

  std::vector<Kernel> kernels_of(const graph::Planned& planned) const {
    const std::vector<graph::Step>& steps = planned.schedule.steps;
    return graph::compile_all(steps, [&](std::size_t i) { return kernel_of(steps[i].problem); });
  }

  LoadedGraph load_at(int64_t extent) {
    if (!interpolation || !interpolation->covers(extent)) {
      const graph::Planned planned = source.plan(target, options, extent);
      return load(planned, kernels_of(planned), target, constants);
    }
    // Starting threads would take longer than finding these kernels.
    const graph::Planned planned = interpolation->at(extent);
    std::vector<Kernel> kernels;
    for (const graph::Step& step : planned.schedule.steps) {
      const std::size_t first = interpolation->first_like(kernels.size());
      kernels.push_back(first < kernels.size() ? kernels[first] : kernel_of(step.problem));
    }
    return load(planned, kernels, target, constants);
  }

  std::shared_ptr<const LoadedGraph> at(int64_t extent) {
    const std::string key = std::to_string(extent);
    if (auto known = extents.follow(key)) return known;
    auto loaded = extents.get_or_build(
        key, [&] { return std::make_shared<const LoadedGraph>(load_at(extent)); });
    extents.add_shortcut(key, key);
    return loaded;
  }

  GraphSource source;
  Runtime runtime;
  Target target;
  GraphOptions options;
  graph::Constants constants;
  std::map<std::string, Kernel> varying{};  ///< By their layers.
  std::set<std::string> typical_lines{};
  std::optional<graph::Interpolation> interpolation{};
  cache::MemoryCache<LoadedGraph> extents{kMostBytes};
};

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
    add(fmt::format("{} = constant shape={} dtype={}", own, graph::shape_text(shape),
                    to_text(dtype)));
  const graph::Node& node = source_->typical.network[source_->typical.find("", own)];
  refuse_unless(node.op == graph::Op::constant && node.name == own,
                "an earlier node that is no constant has this name");
  refuse_unless(
      node.shape == shape && node.dtype == dtype,
      fmt::format("it is {} of {}, and its values are {} of {}", graph::shape_text(node.shape),
                  to_text(node.dtype), graph::shape_text(shape), to_text(dtype)));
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

  const auto program =
      std::make_shared<GraphProgram>(*source_, runtime, located, options, std::move(constants));
  for (const Kernel& kernel : kernels) {
    if (const Request& request = LoadedKernel::of(kernel)->request; request.varies())
      program->varying.emplace(request.layer().line, kernel);
  }
  program->compile_generic_code(planned);
  const int64_t typical = source_->typical.extent.value();
  program->interpolation = graph::Interpolation::around(
      typical, [&](int64_t extent) { return source_->plan(located, options, extent); });
  return {program, program->at(typical)};
}

}  // namespace shapejit
