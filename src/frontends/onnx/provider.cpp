#include "src/frontends/onnx/provider.hpp"

#include <omp.h>

#include <charconv>

#include "jit/files.hpp"
#include "src/frontends/onnx/partition.hpp"
#include "src/frontends/onnx/region.hpp"

namespace shapejit::onnx {
namespace {

std::string option(Ort::ConstSessionOptions options, std::string_view name) {
  return options.GetConfigEntryOrDefault(
      fmt::format("ep.{}.{}", lower_case(kProviderName), name).c_str(), "");
}

/// ONNX Runtime does not tell a provider the size of its pool.
int threads_in(Ort::ConstSessionOptions options) {
  const std::string text = option(options, "threads");
  if (text.empty()) return omp_get_num_procs();
  int threads = 0;
  const char* const end = text.data() + text.size();
  require<InvalidArgument>(
      std::from_chars(text.data(), end, threads).ptr == end && threads >= 1 && threads <= 65536,
      "threads", "expected a number from 1 to 65536, got {}", in_quotes(text));
  return threads;
}

/// ONNX Runtime inlines any other node with a body later, and cannot once that has a fused node.
bool is_control_flow(Ort::ConstNode node) {
  const std::string op = node.GetOperatorType();
  return op == "If" || op == "Loop" || op == "Scan";
}

/// ONNX Runtime 1.23 shows no subgraph's parent, so this is the only sign of one.
bool reads_outer_scope(Ort::ConstGraph graph) {
  return std::ranges::any_of(graph.GetNodes(), [](const Ort::ConstNode& node) {
    return std::ranges::any_of(node.GetInputs(), [](const Ort::ConstValueInfo& input) {
      return input != nullptr && input.IsFromOuterScope();
    });
  });
}

struct FusedNode : OrtNodeComputeInfo {
  FusedNode(Engine& engine, const OrtGraph* graph, const OrtNode* fused)
      : OrtNodeComputeInfo{}, region(engine, Ort::ConstGraph(graph), Ort::ConstNode(fused)) {
    ort_version_supported = kApiVersion;
    CreateState = [](OrtNodeComputeInfo* self, OrtNodeComputeContext* /*context*/,
                     void** state) -> OrtStatus* {
      *state = self;
      return nullptr;
    };
    Compute = [](OrtNodeComputeInfo* self, void* /*state*/, OrtKernelContext* context) {
      return status_of([&] { static_cast<FusedNode*>(self)->region.run(context); });
    };
    ReleaseState = [](OrtNodeComputeInfo* /*self*/, void* /*state*/) {};
  }

  Region region;
};

}  // namespace

Provider::Provider(const Gpu* gpu, bool takes_subgraphs, Ort::ConstSessionOptions options,
                   const OrtLogger* logger)
    : OrtEp{},
      engine_(gpu, threads_in(options)),
      takes_subgraphs_(takes_subgraphs),
      report_file_(option(options, "report")),
      logger_(logger) {
  ort_version_supported = kApiVersion;
  GetName = [](const OrtEp* /*self*/) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, std::size_t count,
               OrtNodeComputeInfo** nodes, OrtNode** /*contexts*/) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<FusedNode>> made;
      for (std::size_t i = 0; i < count; ++i) {
        made.push_back(std::make_unique<FusedNode>(static_cast<Provider*>(self)->engine_, graphs[i],
                                                   fused[i]));
      }
      std::ranges::transform(made, nodes, [](auto& node) { return node.release(); });
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp* /*self*/, OrtNodeComputeInfo** nodes,
                               std::size_t count) noexcept {
    for (OrtNodeComputeInfo* node : std::span(nodes, count)) delete static_cast<FusedNode*>(node);
  };
  OnRunEnd = [](OrtEp* self, const OrtRunOptions* /*options*/, bool waits) noexcept {
    const Gpu* own = static_cast<Provider*>(self)->engine_.gpu;
    return waits && own != nullptr ? status_of([&] { own->wait(); }) : nullptr;
  };
}

void Provider::claim(Ort::ConstGraph graph, OrtEpGraphSupportInfo* claims) const {
  const Ort::ConstNode parent = graph.GetParentNode();
  if (parent != nullptr && !(takes_subgraphs_ && is_control_flow(parent))) return;
  if (!takes_subgraphs_ && reads_outer_scope(graph)) return;
  const Model model(graph);
  const Partition partition(model, engine_.target.is_cuda());
  const std::vector<Ort::ConstNode> nodes = graph.GetNodes();
  OrtNodeFusionOptions fusion{};
  fusion.ort_version_supported = kApiVersion;
  // A session may replace a constant, which shows only in the inputs of a run. But ONNX Runtime
  // would copy those to a GPU, where the packed weights already are.
  fusion.drop_constant_initializers = engine_.target.is_cuda();
  for (const std::vector<std::size_t>& region : partition.regions) {
    std::vector<const OrtNode*> own;
    for (const std::size_t index : region) own.push_back(nodes[index]);
    Ort::ThrowOnError(
        Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, own.data(), own.size(), &fusion));
  }
  // ONNX Runtime asks again after it has changed a graph, which then has our own fused nodes.
  const auto is_ours = [](Ort::ConstNode node) { return node.GetEpName() == kProviderName; };
  if (std::ranges::any_of(nodes, is_ours)) return;
  const std::string body =
      parent != nullptr
          ? fmt::format("In a body of {} {}, ", parent.GetOperatorType(), parent.GetName())
          : "";
  report(body + partition.report(model));
}

void Provider::report(const std::string& text) const {
  ORT_CXX_LOG(logger_, ORT_LOGGING_LEVEL_INFO, text.c_str());
  if (report_file_.empty()) return;
  if (const std::error_code error = AppendedFile(report_file_).append(text))
    throw std::system_error(error, report_file_);
}

}  // namespace shapejit::onnx
