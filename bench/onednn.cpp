// oneDNN. It gets its operands in layouts of its own choice, and the reorders are not timed. A
// second instance keeps a convolution's images as they are given.
#include <fmt/core.h>

#include <dnnl.hpp>
#include <span>
#include <unordered_map>

#include "bench/convolution.hpp"
#include "bench/peer.hpp"

namespace shapejit::bench {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;
using Arguments = std::unordered_map<int, memory>;

constexpr auto kF32 = memory::data_type::f32;
constexpr auto kS32 = memory::data_type::s32;

memory::data_type onednn_type(DType dtype) {
  if (size_of(dtype) == 1)
    return dtype == DType::s8 ? memory::data_type::s8 : memory::data_type::u8;
  return dtype == DType::s32 ? kS32 : kF32;
}

memory::dims first(const std::vector<std::int64_t>& values, int count) {
  return {values.begin(), values.begin() + count};
}

/// `shape` has the axes that verify::Shape gives images.
memory::desc describe_images(const verify::Shape& shape, DType dtype) {
  memory::dims extents = first(shape.extents, 4);
  extents[1] = shape.channels;
  if (shape.extents[4] == 1) return {extents, onednn_type(dtype), first(shape.strides, 4)};
  return {extents, onednn_type(dtype), shape.extents[4] == 8 ? Tag::nChw8c : Tag::nChw4c};
}

void append_activation(dnnl::post_ops& steps, Activation act) {
  using dnnl::algorithm;
  if (act == Activation::relu) steps.append_eltwise(algorithm::eltwise_relu, 0, 0);
  if (act == Activation::relu6) steps.append_eltwise(algorithm::eltwise_clip, 0, 6);
  if (act == Activation::sigmoid) steps.append_eltwise(algorithm::eltwise_logistic, 0, 0);
  if (act == Activation::hswish) steps.append_eltwise(algorithm::eltwise_hardswish, 1.0F / 6, 0.5F);
  if (act == Activation::silu) steps.append_eltwise(algorithm::eltwise_swish, 1, 0);
  if (act == Activation::gelu) steps.append_eltwise(algorithm::eltwise_gelu_erf, 0, 0);
}

/// Its reference loops take minutes, and never win.
bool is_reference(const dnnl::primitive_desc& plan) {
  const std::string_view name = plan.impl_info_str();
  return name.starts_with("ref") || name.find("+ref") != std::string_view::npos;
}

class OneDnn final : public Peer {
 public:
  OneDnn(bool capped, bool keeps_layout) : capped_(capped), keeps_layout_(keeps_layout) {}

  std::string name() const override {
    const dnnl::version_t* version = dnnl::version();
    return fmt::format("oneDNN {}.{}.{}{}{}", version->major, version->minor, version->patch,
                       capped_ ? " capped to AVX2" : "",
                       keeps_layout_ ? " in the same layout" : "");
  }

  bool enters(const Problem& problem) const override {
    return !keeps_layout_ || Convolution::of(problem);
  }

  std::vector<Contender> contenders(const verify::Trial& trial) override {
    const verify::Reference& shapes = trial.reference();
    const auto reads_like_output = [](const OperandInfo& operand) {
      return operand.is_read &&
             (operand.role == verify::Role::output || operand.role == verify::Role::residual);
    };
    if (std::ranges::any_of(trial.problem().operands(), reads_like_output)) return {};
    if (const auto* conv = trial.problem().as<Conv2d>()) return convolutions(trial, *conv);
    if (shapes.dtype != DType::f32) return {};
    if (const auto conv = Convolution::of(trial.problem())) return passes(trial, *conv);
    if (const auto* gemm = trial.problem().as<Gemm>()) return products(trial, *gemm);
    return trial.problem().as<Transpose>() != nullptr ? reorders(trial) : std::vector<Contender>();
  }

 private:
  /// In the same kind of memory as our operands, huge pages included.
  memory allocate(const memory::desc& layout, std::vector<Buffer>& keep) {
    return {layout, engine_, keep.emplace_back("cpu", layout.get_size()).data()};
  }

  void reorder(memory from, memory to) {
    dnnl::reorder(from, to).execute(stream_, from, to);
    stream_.wait();
  }

  static dnnl::primitive_attr attributes(Activation act) {
    dnnl::post_ops steps;
    append_activation(steps, act);
    dnnl::primitive_attr all;
    all.set_post_ops(steps);
    all.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    return all;
  }

  Contender contender(const std::string& name, const dnnl::primitive& primitive,
                      const Arguments& arguments, const std::vector<Buffer>& keep) {
    const auto launch = [this, primitive, arguments, keep](void*) {
      primitive.execute(stream_, arguments);
      stream_.wait();
    };
    return {name, [launch](std::size_t) { return verify::Launch(launch); }};
  }

  template <class Value>
  memory vector_of(const std::vector<Value>& values, std::vector<Buffer>& keep) {
    memory made =
        allocate({{std::ssize(values)}, std::is_integral_v<Value> ? kS32 : kF32, Tag::a}, keep);
    keep.back().upload(values.data());
    return made;
  }

  /// oneDNN adds its bias after scaling, so it gets ours scaled.
  void add_quantization(const verify::Trial& trial, Arguments& arguments,
                        std::vector<Buffer>& keep) {
    const Quantization& q = trial.quantization();
    const verify::Trial::Placed& placed = trial.sets().front();
    const auto* w_scale = static_cast<const float*>(placed.w_scale().pointer());
    const std::vector scales(w_scale, w_scale + trial.reference().y.channels);
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_SRC] = vector_of(std::vector{q.x_scale}, keep);
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_WEIGHTS] = vector_of(scales, keep);
    arguments[DNNL_ARG_ATTR_SCALES | DNNL_ARG_DST] = vector_of(std::vector{q.y_scale}, keep);
    if (const auto* bias = static_cast<const std::int32_t*>(placed.bias().pointer())) {
      std::vector<float> scaled = scales;
      for (std::size_t k = 0; k < scaled.size(); ++k)
        scaled[k] *= q.x_scale * static_cast<float>(bias[k]);
      arguments[DNNL_ARG_BIAS] = vector_of(scaled, keep);
    }
  }

  /// Copies the trial's x, w and y into the layouts that `plan` chose.
  Contender arithmetic(const verify::Trial& trial, const dnnl::primitive_desc& plan,
                       const std::string& name, const memory::desc& x, const memory::desc& w,
                       const memory::desc& y) {
    const verify::Trial::Placed& placed = trial.sets().front();
    std::vector<Buffer> keep;
    Arguments arguments = {
        {DNNL_ARG_SRC, allocate(plan.src_desc(), keep)},
        {DNNL_ARG_WEIGHTS, allocate(plan.weights_desc(), keep)},
        {DNNL_ARG_BIAS, memory(plan.weights_desc(1), engine_, placed.bias().pointer())},
        {DNNL_ARG_DST, allocate(plan.dst_desc(), keep)},
        {DNNL_ARG_SCRATCHPAD, allocate(plan.scratchpad_desc(), keep)}};
    if (trial.reference().is_quantized()) add_quantization(trial, arguments, keep);
    reorder({x, engine_, placed.x().pointer()}, arguments.at(DNNL_ARG_SRC));
    reorder({w, engine_, placed.w().pointer()}, arguments.at(DNNL_ARG_WEIGHTS));
    Contender made = contender(fmt::format("{} {}", plan.impl_info_str(), name),
                               dnnl::primitive(plan), arguments, keep);
    made.deliver = [this, from = arguments.at(DNNL_ARG_DST),
                    to = memory(y, engine_, placed.y().pointer())] { reorder(from, to); };
    made.saturates =
        trial.reference().is_quantized() && made.name.find("vnni") == std::string::npos;
    return made;
  }

  static memory::desc describe_filters(const Conv2d& conv) {
    const auto type = size_of(conv.dtype) == 1 ? memory::data_type::s8 : kF32;
    const bool ohwi = conv.w_layout == WeightLayout::ohwi;
    const auto [r, s] = conv.kernel;
    if (conv.groups == 1) return {{conv.k, conv.x.c, r, s}, type, ohwi ? Tag::ohwi : Tag::oihw};
    return {{conv.groups, conv.k / conv.groups, conv.x.c / conv.groups, r, s},
            type,
            ohwi ? Tag::gohwi : Tag::goihw};
  }

  std::vector<Contender> convolutions(const verify::Trial& trial, const Conv2d& conv) {
    const verify::Reference& shapes = trial.reference();
    if (conv.flip || conv.per_sample || (shapes.is_quantized() && size_of(shapes.out_dtype) != 1))
      return {};
    const memory::desc x = describe_images(shapes.x(), shapes.dtype);
    const memory::desc y = describe_images(shapes.y, shapes.out_dtype);
    const memory::desc w = describe_filters(conv);
    const memory::desc bias = conv.bias ? memory::desc({conv.k}, kF32, Tag::a) : memory::desc();
    const auto in_layout = [](const memory::desc& given, Tag tag) {
      return memory::desc(given.get_dims(), given.get_data_type(), tag);
    };
    dnnl::primitive_attr options = attributes(conv.act);
    if (shapes.is_quantized()) {
      options.set_scales_mask(DNNL_ARG_SRC, 0);
      options.set_scales_mask(DNNL_ARG_WEIGHTS, conv.groups == 1 ? 1 : 3);
      options.set_scales_mask(DNNL_ARG_DST, 0);
    }

    std::vector<Contender> found;
    const auto try_layouts = [&](const char* name, const memory::desc& from,
                                 const memory::desc& to) {
      const dnnl::convolution_forward::primitive_desc plan(
          engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto, from,
          in_layout(w, Tag::any), bias, to, {conv.stride.h, conv.stride.w},
          {conv.dilation.h - 1, conv.dilation.w - 1}, {conv.pad.top, conv.pad.left},
          {conv.pad.bottom, conv.pad.right}, options, true);
      if (plan && !is_reference(plan)) found.push_back(arithmetic(trial, plan, name, x, w, y));
    };
    if (keeps_layout_) {
      try_layouts("as given", x, y);
      return found;
    }
    for (const auto& [name, tag] :
         {std::pair("any", Tag::any), std::pair("nhwc", Tag::nhwc),
          std::pair("nChw8c", Tag::nChw8c), std::pair("nChw16c", Tag::nChw16c)}) {
      // Its blocked kernels read a few-channel input as nchw.
      try_layouts(name, in_layout(x, conv.x.c < 8 && tag != Tag::nhwc ? Tag::any : tag),
                  in_layout(y, tag));
    }
    return found;
  }

  /// With groups on an axis of their own. A deconvolution has the filters before the channels.
  static memory::desc describe_filters(const OperandInfo& weights, std::int64_t groups,
                                       bool swaps) {
    memory::dims extents = weights.shape;
    memory::dims strides = weights.strides;
    const std::int64_t group_stride = (extents[0] /= groups) * strides[0];
    if (swaps) std::swap(extents[0], extents[1]);
    if (swaps) std::swap(strides[0], strides[1]);
    if (groups > 1) extents.insert(extents.begin(), groups);
    if (groups > 1) strides.insert(strides.begin(), group_stride);
    return {extents, kF32, strides};
  }

  /// For a Conv, whose pass may have any of the three operands as its result.
  std::vector<Contender> passes(const verify::Trial& trial, const Convolution& conv) {
    constexpr Tag kLayouts[][3] = {{Tag::any, Tag::any, Tag::any},
                                   {Tag::nwc, Tag::nhwc, Tag::ndhwc},
                                   {Tag::nCw8c, Tag::nChw8c, Tag::nCdhw8c},
                                   {Tag::nCw16c, Tag::nChw16c, Tag::nCdhw16c}};
    std::vector<Contender> found;
    if (conv.flip) return found;
    for (const auto& tags : std::span(kLayouts).first(keeps_layout_ ? 1 : std::size(kLayouts))) {
      const bool has_epilogue = conv.bias || conv.act != Activation::none;
      const bool scatters =
          conv.pass == ConvPass::transposed || conv.pass == ConvPass::backward_data;
      if (!scatters || !has_epilogue) add_pass(trial, conv, tags[conv.rank() - 1], false, found);
      if (scatters) add_pass(trial, conv, tags[conv.rank() - 1], true, found);
    }
    return found;
  }

  void add_pass(const verify::Trial& trial, const Convolution& conv, Tag tag, bool deconvolves,
                std::vector<Contender>& found) {
    using namespace dnnl;
    const bool makes_weights = conv.pass == ConvPass::backward_weights;
    // Its blocked kernels read a few channels as they are.
    const bool is_blocked = tag != Tag::nwc && tag != Tag::nhwc && tag != Tag::ndhwc;
    const std::array operands = {&conv.first, &conv.second, &conv.result};
    std::array<memory::desc, 3> given;
    std::array<memory::desc, 3> own;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const bool are_weights = i == (makes_weights ? 2U : 1U);
      given[i] = are_weights ? describe_filters(*operands[i], conv.groups, deconvolves)
                             : memory::desc(operands[i]->shape, kF32, operands[i]->strides);
      const bool is_free = are_weights || (operands[i]->shape[1] < 8 && is_blocked);
      own[i] = keeps_layout_ && !are_weights
                   ? given[i]
                   : memory::desc(given[i].get_dims(), kF32, is_free ? Tag::any : tag);
    }
    memory::dims dilation = conv.dilation;
    memory::dims after = conv.after;
    for (std::size_t axis = 0; axis < conv.rank(); ++axis) {
      --dilation[axis];
      after[axis] -= conv.output_pad[axis];
    }
    const memory::desc bias =
        conv.bias ? memory::desc({conv.result.shape[1]}, kF32, Tag::a) : memory::desc();
    const primitive_attr options = attributes(conv.act);
    const auto plan_of = [&]<class Pass>(std::type_identity<Pass>, const auto& last,
                                         const auto&... first) {
      return typename Pass::primitive_desc(engine_, first..., conv.stride, dilation, conv.before,
                                           after, last, options, true);
    };
    const auto forward = [&]<class Pass>(std::type_identity<Pass>, prop_kind kind, algorithm how,
                                         const memory::desc& x, const memory::desc& w,
                                         const memory::desc& y) {
      return typename Pass::primitive_desc(engine_, kind, how, x, w, bias, y, conv.stride, dilation,
                                           conv.before, after, options, true);
    };
    const algorithm direct = algorithm::convolution_direct;
    const std::type_identity<convolution_forward> of_convolution;
    primitive_desc plan;
    std::array roles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    if (deconvolves) {
      plan = forward(std::type_identity<deconvolution_forward>(), prop_kind::forward_inference,
                     algorithm::deconvolution_direct, own[0], own[1], own[2]);
    } else if (conv.pass == ConvPass::forward) {
      plan = forward(of_convolution, prop_kind::forward_inference, direct, own[0], own[1], own[2]);
    } else if (makes_weights) {
      roles = {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS};
      plan = plan_of(
          std::type_identity<convolution_backward_weights>(),
          forward(of_convolution, prop_kind::forward_training, direct, own[0], own[2], own[1]),
          direct, own[0], own[2], own[1]);
    } else {
      roles = {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC};
      plan = plan_of(
          std::type_identity<convolution_backward_data>(),
          forward(of_convolution, prop_kind::forward_training, direct, own[2], own[1], own[0]),
          direct, own[2], own[1], own[0]);
    }
    if (!plan || is_reference(plan)) return;

    const verify::Trial::Placed& placed = trial.sets().front();
    std::vector<Buffer> keep;
    Arguments arguments = {{DNNL_ARG_BIAS, memory(bias, engine_, placed.bias().pointer())},
                           {DNNL_ARG_SCRATCHPAD, allocate(plan.scratchpad_desc(), keep)}};
    for (std::size_t i = 0; i < roles.size(); ++i) {
      arguments[roles[i]] = allocate(plan.query_md(query::exec_arg_md, roles[i]), keep);
      if (i < 2) reorder({given[i], engine_, placed[i].pointer()}, arguments[roles[i]]);
    }
    found.push_back(contender(plan.impl_info_str(), primitive(plan), arguments, keep));
    found.back().deliver = [this, from = arguments[roles[2]],
                            to = memory(given[2], engine_, placed.y().pointer())] {
      reorder(from, to);
    };
  }

  std::vector<Contender> products(const verify::Trial& trial, const Gemm& gemm) {
    if (gemm.alpha != 1) return {};
    const int skipped = gemm.batch == 1 ? 1 : 0;
    const auto axes = [&](const memory::dims& all) {
      return memory::dims(all.begin() + skipped, all.end());
    };
    const auto describe = [&](const verify::Shape& shape) {
      return memory::desc(axes(shape.extents), kF32, axes(shape.strides));
    };
    const memory::desc a = describe(trial.reference().x());
    const memory::desc b = describe(trial.reference().w());
    const memory::desc c = describe(trial.reference().y);
    const dnnl::matmul::primitive_desc plan(
        engine_, a, gemm.prepack == Prepack::b ? memory::desc(b.get_dims(), kF32, Tag::any) : b,
        gemm.bias ? describe(verify::Shape::dense({1, 1, gemm.n})) : memory::desc(), c,
        attributes(gemm.act));
    if (is_reference(plan)) return {};
    return {arithmetic(trial, plan, "matmul", a, b, c)};
  }

  std::vector<Contender> reorders(const verify::Trial& trial) {
    const verify::Reference& shapes = trial.reference();
    memory::desc x;
    memory::desc y;
    if (shapes.x().channels >= 0) {
      x = describe_images(shapes.x(), shapes.dtype);
      y = describe_images(shapes.y, shapes.dtype);
    } else {
      memory::dims x_strides;
      for (std::size_t axis = 0; axis < shapes.y.extents.size(); ++axis) {
        verify::Coordinates unit{};
        unit[axis] = 1;
        x_strides.push_back(shapes.source(unit));
      }
      x = {shapes.y.extents, kF32, x_strides};
      y = {shapes.y.extents, kF32, shapes.y.strides};
    }
    const memory from(x, engine_, trial.sets().front().x().pointer());
    const memory to(y, engine_, trial.sets().front().y().pointer());
    return {contender("reorder", dnnl::reorder(from, to),
                      {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}, {})};
  }

  bool capped_, keeps_layout_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

}  // namespace

std::unique_ptr<Peer> make_onednn(bool capped, bool keeps_layout) {
  // It takes a cap only once.
  if (capped && !keeps_layout) dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2);
  return std::make_unique<OneDnn>(capped, keeps_layout);
}

}  // namespace shapejit::bench
