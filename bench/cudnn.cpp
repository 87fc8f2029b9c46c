// cuDNN through its graph API. Every engine that its two heuristics rank highly is a contender, for
// each way of stating the layer.
#include <cudnn.h>
#include <fmt/core.h>
#include <omp.h>

#include <array>
#include <optional>
#include <stdexcept>

#include "bench/peer.hpp"

namespace shapejit::bench {
namespace {

using Descriptor = std::shared_ptr<void>;
using Numbers = std::vector<std::int64_t>;

/// PyTorch's autotuner stops at 10.
constexpr std::int64_t kEnginesPerHeuristic = 16;

enum Uid : std::uint8_t { kX = 1, kW, kBias, kResidual, kY, kFirstVirtual };

void check(cudnnStatus_t status) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  std::array<char, 1024> detail{};
  cudnnGetLastErrorString(detail.data(), detail.size());
  throw std::runtime_error(fmt::format("cuDNN: {} {}", cudnnGetErrorString(status), detail.data()));
}

/// Builds a descriptor, which keeps alive those that it refers to.
class Builder {
 public:
  explicit Builder(cudnnBackendDescriptorType_t type) : node_(std::make_shared<Node>()) {
    check(cudnnBackendCreateDescriptor(type, &node_->raw));
  }

  template <class Value>
  Builder& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type,
               const std::vector<Value>& values) {
    check(cudnnBackendSetAttribute(node_->raw, name, type, std::ssize(values), values.data()));
    return *this;
  }
  template <class Value>
  Builder& set(cudnnBackendAttributeName_t name, cudnnBackendAttributeType_t type, Value value) {
    check(cudnnBackendSetAttribute(node_->raw, name, type, 1, &value));
    return *this;
  }
  Builder& refer(cudnnBackendAttributeName_t name, const std::vector<Descriptor>& others) {
    std::vector<void*> raw;
    for (const Descriptor& other : others) raw.push_back(node_->parts.emplace_back(other).get());
    return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raw);
  }

  Descriptor unfinished() const { return {node_, node_->raw}; }
  /// Null if cuDNN does not support what was described.
  Descriptor try_finish() const {
    return cudnnBackendFinalize(node_->raw) == CUDNN_STATUS_SUCCESS ? unfinished() : nullptr;
  }
  Descriptor finish() const {
    check(cudnnBackendFinalize(node_->raw));
    return unfinished();
  }

 private:
  struct Node {
    ~Node() { cudnnBackendDestroyDescriptor(raw); }
    void* raw = nullptr;
    std::vector<Descriptor> parts;
  };
  std::shared_ptr<Node> node_;
};

enum class Form : std::uint8_t {
  fused,
  /// Adds 0 times y, to match the precompiled engines for convolution, add, bias and activation.
  fused_with_add,
};

/// The operations of one layer, and the operands that they use.
class Layer {
 public:
  Layer(const Conv2d& conv, const verify::Reference& shapes, Form form)
      : conv_(conv),
        y_(shapes.y),
        dtype_(conv.dtype == DType::f16 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16) {
    const int stages = static_cast<int>(conv.residual || form == Form::fused_with_add) +
                       static_cast<int>(conv.bias) + static_cast<int>(conv.act != Activation::none);
    stages_left_ = stages;
    convolve(shapes.x);
    if (conv.residual || form == Form::fused_with_add) {
      pointwise(CUDNN_POINTWISE_ADD, image(y_, kResidual), conv.residual ? 1.0F : 0.0F);
    }
    if (conv.bias)
      pointwise(CUDNN_POINTWISE_ADD, tensor({1, conv.k, 1, 1}, {conv.k, 1, conv.k, conv.k}, kBias),
                1);
    if (conv.act != Activation::none) pointwise(CUDNN_POINTWISE_RELU_FWD, nullptr, 1);
  }

  std::vector<Descriptor> operations;
  Numbers operands;

 private:
  Descriptor tensor(const Numbers& extents, const Numbers& strides, std::int64_t uid) {
    const bool is_virtual = uid >= kFirstVirtual;
    if (!is_virtual) operands.push_back(uid);
    return Builder(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             is_virtual ? CUDNN_DATA_FLOAT : dtype_)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, extents)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, uid)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{32})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finish();
  }

  Descriptor image(const verify::Shape& shape, std::int64_t uid) {
    return tensor({shape.extents.begin(), shape.extents.begin() + 4},
                  {shape.strides.begin(), shape.strides.begin() + 4}, uid);
  }

  Descriptor next_result() {
    const int left = stages_left_--;
    return last_ = image(y_, left == 0 ? kY : kFirstVirtual + left);
  }

  void convolve(const verify::Shape& x) {
    const std::int64_t c = conv_.x.c / conv_.groups;
    const auto [r, s] = conv_.kernel;
    const bool ohwi = conv_.w_layout == WeightLayout::ohwi;
    const Descriptor w =
        tensor({conv_.k, c, r, s},
               ohwi ? Numbers{r * s * c, 1, s * c, c} : Numbers{c * r * s, r * s, s, 1}, kW);
    const Descriptor window =
        Builder(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 conv_.flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64, std::int64_t{2})
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64,
                 Numbers{conv_.pad.top, conv_.pad.left})
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64,
                 Numbers{conv_.pad.bottom, conv_.pad.right})
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64,
                 Numbers{conv_.dilation.h, conv_.dilation.w})
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64,
                 Numbers{conv_.stride.h, conv_.stride.w})
            .finish();
    operations.push_back(
        Builder(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR)
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, {image(x, kX)})
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, {w})
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, {next_result()})
            .refer(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, {window})
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, CUDNN_TYPE_FLOAT, 1.0F)
            .set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, CUDNN_TYPE_FLOAT, 0.0F)
            .finish());
  }

  void pointwise(cudnnPointwiseMode_t mode, const Descriptor& second, float second_scale) {
    const Descriptor function =
        Builder(CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
            .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
            .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
            .finish();
    Builder operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, {function})
        .refer(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, {last_});
    if (second) {
      operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, {second})
          .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, second_scale);
    }
    operations.push_back(
        operation.refer(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, {next_result()}).finish());
  }

  const Conv2d& conv_;
  const verify::Shape& y_;
  cudnnDataType_t dtype_;
  int stages_left_;
  Descriptor last_;
};

std::vector<Descriptor> ranked_engines(const Descriptor& graph, cudnnBackendHeurMode_t mode) {
  const Descriptor heuristic = Builder(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                   .try_finish();
  if (!heuristic) return {};
  std::vector<Descriptor> engines;
  std::vector<void*> raw;
  for (int i = 0; i < kEnginesPerHeuristic; ++i) {
    raw.push_back(
        engines.emplace_back(Builder(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR).unfinished()).get());
  }
  std::int64_t count = 0;
  cudnnBackendGetAttribute(heuristic.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                           CUDNN_TYPE_BACKEND_DESCRIPTOR, kEnginesPerHeuristic, &count, raw.data());
  engines.resize(std::min(count, kEnginesPerHeuristic));
  return engines;
}

class Cudnn final : public Peer {
 public:
  Cudnn() : handles_(omp_get_num_procs()) {
    for (cudnnHandle_t& handle : handles_) check(cudnnCreate(&handle));
  }

  std::string name() const override {
    const std::size_t version = cudnnGetVersion();
    return fmt::format("cuDNN {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  std::vector<Contender> contenders(const verify::Trial& trial) override {
    const auto* conv = trial.problem().as<Conv2d>();
    if (conv == nullptr || size_of(conv->dtype) != 2 || conv->act > Activation::relu) return {};
    std::vector<Contender> found;
    add_contenders(trial, Layer(*conv, trial.reference(), Form::fused), "fused", found);
    if (!conv->residual) {
      add_contenders(trial, Layer(*conv, trial.reference(), Form::fused_with_add), "with add",
                     found);
    }
    return found;
  }

 private:
  void add_contenders(const verify::Trial& trial, const Layer& layer, std::string_view form,
                      std::vector<Contender>& found) {
    const Descriptor graph =
        Builder(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handles_[0])
            .refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, layer.operations)
            .try_finish();
    if (!graph) return;
    std::vector<Descriptor> engines;
    for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
      if (mode == CUDNN_HEUR_MODE_FALLBACK && !engines.empty()) break;
      const auto some = ranked_engines(graph, mode);
      engines.insert(engines.end(), some.begin(), some.end());
    }
    // Some engines take a second to compile.
    std::vector<Descriptor> plans(engines.size());
#pragma omp parallel for schedule(dynamic) num_threads(std::ssize(handles_))
    for (std::size_t i = 0; i < engines.size(); ++i) {
      plans[i] = Builder(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                     .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
                          handles_[omp_get_thread_num()])
                     .refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {engines[i]})
                     .try_finish();
    }
    for (std::size_t i = 0; i < plans.size(); ++i) {
      if (!plans[i]) continue;
      found.push_back({fmt::format("{}, engine {} of {}", form, i + 1, plans.size()),
                       binder(trial, layer.operands, plans[i], graph)});
    }
  }

  std::function<verify::Launch(std::size_t)> binder(const verify::Trial& trial, const Numbers& uids,
                                                    const Descriptor& plan,
                                                    const Descriptor& graph) const {
    std::int64_t bytes = 0;
    check(cudnnBackendGetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                   CUDNN_TYPE_INT64, 1, nullptr, &bytes));
    return [&trial, uids, plan, graph, handle = handles_[0], bytes,
            workspace = Buffer()](std::size_t set) mutable {
      if (workspace.size() == 0) workspace = Buffer(trial.target(), bytes);
      const verify::Trial::Placed& placed = trial.sets()[set];
      void* const residual = placed.residual.pointer();
      const std::array by_uid = {placed.x.pointer(), placed.w.pointer(), placed.bias.pointer(),
                                 residual != nullptr ? residual : placed.y.pointer(),
                                 placed.y.pointer()};
      std::vector<void*> pointers;
      for (const std::int64_t uid : uids) pointers.push_back(by_uid[uid - kX]);
      const Descriptor operands =
          Builder(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
              .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, uids)
              .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
              .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data())
              .finish();
      return [handle, plan, operands, keep = std::pair(graph, workspace)](void* stream) {
        check(cudnnSetStream(handle, static_cast<cudaStream_t>(stream)));
        check(cudnnBackendExecute(handle, plan.get(), operands.get()));
      };
    };
  }

  std::vector<cudnnHandle_t> handles_;  // One for each thread that builds plans.
};

}  // namespace

std::unique_ptr<Peer> make_cudnn() {
  return std::make_unique<Cudnn>();
}

}  // namespace shapejit::bench
