// cuDNN through its graph API. Every engine that its two heuristics rank highly is a contender, for
// each way of stating the layer.
#include <omp.h>

#include <algorithm>
#include <optional>
#include <set>

#include "bench/convolution.hpp"
#include "bench/cudnn_builder.hpp"
#include "bench/peer.hpp"

namespace shapejit::bench {
namespace {

using namespace cudnn;

/// PyTorch's autotuner stops at 10.
constexpr std::int64_t kEnginesPerHeuristic = 16;

enum Uid : std::uint8_t { kX = 1, kW, kScale, kBias, kResidual, kY, kFirstVirtual };

enum class Form : std::uint8_t {
  fused,
  /// Adds 0 times y, to match the precompiled engines for convolution, add, bias and activation.
  fused_with_add,
  /// The two halves of a layer that is not fused. The second works on y in place.
  convolution,
  epilogue,
};

/// What cuDNN calls the parts of a pass.
struct Attributes {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t first, second, result, window, alpha, beta;
};
constexpr Attributes kOfForward{CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                                CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA};
/// And of a transposed layer.
constexpr Attributes kOfDataGradient{CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
                                     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA};
constexpr Attributes kOfWeightGradient{
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
    CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA};

cudnnDataType_t cudnn_type(DType dtype) {
  if (dtype == DType::f16) return CUDNN_DATA_HALF;
  if (dtype == DType::bf16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::s8 ? CUDNN_DATA_INT8 : CUDNN_DATA_FLOAT;
}

/// The operations of one layer, and the operands that they use.
class Layer {
 public:
  Layer(const Convolution& conv, Form form)
      : conv_(conv),
        y_(conv.result),
        dtype_(cudnn_type(conv.first.dtype)),
        is_quantized_(is_quantized(conv.first.dtype)) {
    const bool adds = conv.residual || form == Form::fused_with_add;
    const bool activates = conv.act != Activation::none;
    if (form != Form::convolution) {
      stages_left_ = static_cast<int>(
          std::ranges::count(std::array{is_quantized_, adds, conv.bias, activates}, true));
    }
    if (form == Form::epilogue) {
      last_ = image(y_, kResidual);
      --stages_left_;
    } else {
      convolve();
    }
    if (form == Form::convolution) return;
    const auto per_channel = [&](Uid uid) {
      Numbers extents(std::max<std::size_t>(y_.shape.size(), 4), 1);
      Numbers strides(extents.size(), y_.shape[1]);
      std::swap(extents[1], strides[1]);
      return tensor(extents, strides, uid);
    };
    if (is_quantized_) pointwise(CUDNN_POINTWISE_MUL, per_channel(kScale), 1);
    if (adds) pointwise(CUDNN_POINTWISE_ADD, image(y_, kResidual), conv.residual ? 1.0F : 0.0F);
    if (conv.bias) pointwise(CUDNN_POINTWISE_ADD, per_channel(kBias), 1);
    if (activates) pointwise(CUDNN_POINTWISE_RELU_FWD, nullptr, 1);
  }

  std::vector<Descriptor> operations;
  Numbers operands;

 private:
  Descriptor tensor(const Numbers& extents, const Numbers& strides, std::int64_t uid) {
    const bool is_virtual = uid >= kFirstVirtual;
    if (!is_virtual) operands.push_back(uid);
    const bool is_float = is_virtual || (is_quantized_ && (uid == kScale || uid == kBias));
    const bool is_exact_sum = is_quantized_ && is_virtual && !last_;
    return Builder(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE,
             is_exact_sum ? CUDNN_DATA_INT32
             : is_float   ? CUDNN_DATA_FLOAT
                          : dtype_)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, extents)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, uid)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, std::int64_t{32})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN, is_virtual)
        .finish();
  }

  /// A signal is an image of one row.
  Descriptor image(const OperandInfo& operand, std::int64_t uid) {
    Numbers extents = operand.shape;
    Numbers strides = operand.strides;
    if (conv_.rank() == 1) {
      strides.insert(strides.begin() + 2, extents[2] * strides[2]);
      extents.insert(extents.begin() + 2, 1);
    }
    return tensor(extents, strides, uid);
  }

  Numbers of_axes(Numbers numbers, std::int64_t of_a_row) const {
    if (conv_.rank() == 1) numbers.insert(numbers.begin(), of_a_row);
    return numbers;
  }

  Descriptor next_result() {
    const int left = stages_left_--;
    return last_ = image(y_, left == 0 ? kY : kFirstVirtual + left);
  }

  void convolve() {
    const Descriptor window =
        Builder(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
            .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                 is_quantized_ ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT)
            .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE,
                 conv_.flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION)
            .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
                 std::ssize(of_axes(conv_.stride, 1)))
            .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64, of_axes(conv_.before, 0))
            .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64, of_axes(conv_.after, 0))
            .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, of_axes(conv_.dilation, 1))
            .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, CUDNN_TYPE_INT64, of_axes(conv_.stride, 1))
            .finish();
    const Attributes& names = conv_.pass == ConvPass::forward            ? kOfForward
                              : conv_.pass == ConvPass::backward_weights ? kOfWeightGradient
                                                                         : kOfDataGradient;
    operations.push_back(Builder(names.operation)
                             .refer(names.first, {image(conv_.first, kX)})
                             .refer(names.second, {image(conv_.second, kW)})
                             .refer(names.result, {next_result()})
                             .refer(names.window, {window})
                             .set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F)
                             .set(names.beta, CUDNN_TYPE_FLOAT, 0.0F)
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

  const Convolution& conv_;
  const OperandInfo& y_;
  cudnnDataType_t dtype_;
  bool is_quantized_;
  int stages_left_ = 0;
  Descriptor last_;
};

Descriptor engine_of(const Descriptor& configuration) {
  return parts_of(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR)
      .at(0);
}

bool rounds_to_tf32(const Descriptor& configuration) {
  return std::ranges::any_of(values_of<cudnnBackendNumericalNote_t>(
                                 engine_of(configuration), CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                 CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT),
                             [](cudnnBackendNumericalNote_t note) {
                               return note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE ||
                                      note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS;
                             });
}

/// The engine's number, and then each knob and its value.
Numbers identity_of(const Descriptor& configuration) {
  Numbers identity = values_of<std::int64_t>(engine_of(configuration),
                                             CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64);
  for (const Descriptor& knob :
       parts_of(configuration, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    identity.push_back(values_of<cudnnBackendKnobType_t>(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE,
                                                         CUDNN_TYPE_KNOB_TYPE)
                           .at(0));
    identity.push_back(
        values_of<std::int64_t>(knob, CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64).at(0));
  }
  return identity;
}

std::vector<Descriptor> ranked_engines(const Descriptor& graph, cudnnBackendHeurMode_t mode,
                                       bool strict_f32) {
  const Descriptor heuristic = Builder(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR)
                                   .refer(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, {graph})
                                   .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, mode)
                                   .try_finish();
  if (!heuristic) return {};
  // Most of those for f32 use tf32.
  const std::int64_t asked = kEnginesPerHeuristic * (strict_f32 ? 16 : 1);
  std::vector<Descriptor> engines =
      parts_of(heuristic, CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, asked);
  if (strict_f32) std::erase_if(engines, rounds_to_tf32);
  engines.resize(std::min(std::ssize(engines), kEnginesPerHeuristic));
  return engines;
}

/// An engine, ready to run one graph.
struct Engine {
  Descriptor plan, graph;
  Numbers operands;
};

/// cuDNN scales and then adds the bias, in f32, so it gets ours with the scales folded in.
std::pair<Buffer, Buffer> folded_scales_and_bias(const verify::Trial& trial) {
  const auto channels = static_cast<std::size_t>(trial.reference().y.channels);
  const verify::Trial::Placed& placed = trial.sets().front();
  std::vector<float> scales(channels);
  std::vector<std::int32_t> exact_bias(channels);
  placed.w_scale().read(std::as_writable_bytes(std::span(scales)));
  placed.bias().read(std::as_writable_bytes(std::span(exact_bias)));
  std::vector<float> bias(channels);
  for (std::size_t k = 0; k < channels; ++k) {
    scales[k] *= trial.quantization().x_scale / trial.quantization().y_scale;
    bias[k] = scales[k] * static_cast<float>(exact_bias[k]);
  }
  const std::pair buffers(Buffer(trial.target(), 4 * channels),
                          Buffer(trial.target(), 4 * channels));
  buffers.first.upload(scales.data());
  buffers.second.upload(bias.data());
  return buffers;
}

class Cudnn final : public Peer {
 public:
  explicit Cudnn(bool second) : second_(second), handles_(omp_get_num_procs()) {
    for (cudnnHandle_t& handle : handles_) check(cudnnCreate(&handle));
  }

  std::string name() const override {
    const std::size_t version = cudnnGetVersion();
    return fmt::format("cuDNN {}.{}.{}{}", version / 10000, version / 100 % 100, version % 100,
                       second_ ? ", restated" : "");
  }

  bool enters(const Problem& problem) const override {
    const auto conv = Convolution::of(problem);
    const DType dtype = conv ? conv->first.dtype : DType::u8;
    return conv && is_none_or_relu(conv->act) && conv->result.dtype == dtype &&
           dtype != DType::u8 && (dtype != DType::s8 || !conv->residual) &&
           (!second_ || stand_in_for(problem));
  }

  /// Its f32 kernels are mostly for nchw, and its 8-bit ones need channels in fours or sixteens.
  std::optional<Problem> stand_in_for(const Problem& problem) const override {
    if (const auto* conv = problem.as<Conv>()) return stand_in_for(*conv);
    Conv2d conv = *problem.as<Conv2d>();
    const std::int64_t multiple = second_ ? 16 : 4;
    if (conv.dtype == DType::s8 && conv.groups == 1 && conv.x.c % multiple != 0) {
      conv.x.c += multiple - conv.x.c % multiple;
    } else if (second_ && conv.dtype == DType::f32 && conv.layout == Layout::nhwc) {
      conv.layout = Layout::nchw;
      conv.w_layout = WeightLayout::oihw;
    } else {
      return std::nullopt;
    }
    return conv;
  }

  std::vector<Contender> contenders(const verify::Trial& trial) override {
    const Convolution conv = Convolution::of(trial.problem()).value();
    const DType dtype = conv.first.dtype;
    const auto folded = trial.reference().is_quantized() ? folded_scales_and_bias(trial)
                                                         : std::pair<Buffer, Buffer>();
    std::vector<Contender> found;
    const auto add = [&](Form form, std::string_view label, const std::vector<Engine>& afterwards) {
      const std::vector<Engine> engines = engines_for(trial, form);
      for (std::size_t i = 0; i < engines.size(); ++i) {
        std::vector steps = afterwards;
        steps.insert(steps.begin(), engines[i]);
        found.push_back({fmt::format("{}, engine {} of {}", label, i + 1, engines.size()),
                         binder(trial, steps, folded)});
      }
    };
    add(Form::fused, "fused", {});
    if (conv.residual) return found;
    if (conv.pass == ConvPass::forward) add(Form::fused_with_add, "with add", {});
    // Its best kernels for these have no epilogue.
    if ((conv.groups > 1 || dtype == DType::f32 || trial.problem().as<Conv>() != nullptr) &&
        conv.bias && dtype != DType::s8) {
      const std::vector<Engine> epilogues = engines_for(trial, Form::epilogue);
      if (!epilogues.empty()) add(Form::convolution, "unfused", {epilogues.front()});
    }
    return found;
  }

 private:
  /// The second has the other layout. Few engines take uneven padding, so a causal layer gets a few
  /// more outputs, as in PyTorch.
  std::optional<Problem> stand_in_for(Conv conv) const {
    const bool is_causal = conv.x.size() == 3 && conv.pad.front() != conv.pad.back();
    if (is_causal) conv.pad = {std::ranges::max(conv.pad)};
    if (!second_) return is_causal ? std::optional<Problem>(conv) : std::nullopt;
    conv.layout = conv.layout == Layout::nhwc ? Layout::nchw : Layout::nhwc;
    conv.w_layout = conv.layout == Layout::nhwc ? WeightLayout::ohwi : WeightLayout::oihw;
    return conv;
  }

  std::vector<Engine> engines_for(const verify::Trial& trial, Form form) const {
    const Convolution conv = Convolution::of(trial.problem()).value();
    const Layer layer(conv, form);
    const Descriptor graph =
        Builder(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
            .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE, handles_[0])
            .refer(CUDNN_ATTR_OPERATIONGRAPH_OPS, layer.operations)
            .try_finish();
    if (!graph) return {};
    const bool strict_f32 =
        conv.first.dtype == DType::f32 && conv.math == Math::strict && form != Form::epilogue;
    std::vector<Descriptor> configurations;
    std::set<Numbers> seen;
    for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
      if (mode == CUDNN_HEUR_MODE_FALLBACK && !configurations.empty()) break;
      for (const Descriptor& configuration : ranked_engines(graph, mode, strict_f32)) {
        if (seen.insert(identity_of(configuration)).second) configurations.push_back(configuration);
      }
    }
    // Some engines take a second to compile.
    std::vector<Engine> engines(configurations.size(), {nullptr, graph, layer.operands});
#pragma omp parallel for schedule(dynamic) num_threads(std::ssize(handles_))
    for (std::size_t i = 0; i < engines.size(); ++i) {
      engines[i].plan = Builder(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
                            .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
                                 handles_[omp_get_thread_num()])
                            .refer(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, {configurations[i]})
                            .try_finish();
    }
    std::erase_if(engines, [](const Engine& engine) { return !engine.plan; });
    return engines;
  }

  static Descriptor operands_of(const Engine& engine, const verify::Trial::Placed& placed,
                                const std::pair<Buffer, Buffer>& folded, const Buffer& workspace) {
    void* const residual = placed.residual().pointer();
    const std::array by_uid = {
        placed.x().pointer(),
        placed.w().pointer(),
        folded.first.data(),
        folded.second.size() > 0 ? folded.second.data() : placed.bias().pointer(),
        residual != nullptr ? residual : placed.y().pointer(),
        placed.y().pointer()};
    std::vector<void*> pointers;
    for (const std::int64_t uid : engine.operands) pointers.push_back(by_uid[uid - kX]);
    return Builder(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
        .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64, engine.operands)
        .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, CUDNN_TYPE_VOID_PTR, pointers)
        .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR, workspace.data())
        .finish();
  }

  std::function<verify::Launch(std::size_t)> binder(const verify::Trial& trial,
                                                    const std::vector<Engine>& steps,
                                                    const std::pair<Buffer, Buffer>& folded) const {
    std::int64_t bytes = 0;
    for (const Engine& engine : steps) {
      bytes = std::max(
          bytes, values_of<std::int64_t>(engine.plan, CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                                         CUDNN_TYPE_INT64)
                     .at(0));
    }
    return [&trial, steps, folded, handle = handles_[0], bytes,
            workspace = Buffer()](std::size_t set) mutable {
      if (workspace.size() == 0) workspace = Buffer(trial.target(), bytes);
      std::vector<Descriptor> operands;
      for (const Engine& engine : steps)
        operands.push_back(operands_of(engine, trial.sets()[set], folded, workspace));
      return [handle, steps, operands, keep = std::pair(folded, workspace)](void* stream) {
        check(cudnnSetStream(handle, static_cast<cudaStream_t>(stream)));
        for (std::size_t i = 0; i < steps.size(); ++i) {
          check(cudnnBackendExecute(handle, steps[i].plan.get(), operands[i].get()));
        }
      };
    };
  }

  bool second_;
  std::vector<cudnnHandle_t> handles_;  // One for each thread that builds plans.
};

}  // namespace

std::unique_ptr<Peer> make_cudnn(bool second) {
  return std::make_unique<Cudnn>(second);
}

}  // namespace shapejit::bench
