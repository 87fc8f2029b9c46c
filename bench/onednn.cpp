// oneDNN. It gets its operands in layouts of its own choice, and the reorders are not timed.
#include <fmt/core.h>

#include <dnnl.hpp>
#include <unordered_map>

#include "bench/peer.hpp"

namespace shapejit::bench {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;
using Arguments = std::unordered_map<int, memory>;

constexpr auto kF32 = memory::data_type::f32;

memory::dims first(const std::vector<std::int64_t>& values, int count) {
  return {values.begin(), values.begin() + count};
}

/// `shape` has the axes that verify::Shape gives images.
memory::desc describe_images(const verify::Shape& shape) {
  memory::dims extents = first(shape.extents, 4);
  extents[1] = shape.channels;
  if (shape.extents[4] == 1) return {extents, kF32, first(shape.strides, 4)};
  return {extents, kF32, Tag::nChw8c};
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

class OneDnn final : public Peer {
 public:
  explicit OneDnn(std::string cap) : cap_(std::move(cap)) {}

  std::string name() const override {
    const dnnl::version_t* version = dnnl::version();
    return fmt::format("oneDNN {}.{}.{}{}", version->major, version->minor, version->patch,
                       cap_.empty() ? "" : " capped to " + cap_);
  }

  std::vector<Contender> contenders(const verify::Trial& trial) override {
    const verify::Reference& shapes = trial.reference();
    if (shapes.dtype != DType::f32 || shapes.residual || shapes.reads_y) return {};
    if (const auto* conv = trial.problem().as<Conv2d>()) return convolutions(trial, *conv);
    if (const auto* gemm = trial.problem().as<Gemm>()) return products(trial, *gemm);
    return reorders(trial);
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

  /// Copies the trial's x, w and y into the layouts that `plan` chose.
  Contender arithmetic(const verify::Trial& trial, const dnnl::primitive_desc& plan,
                       const std::string& name, const memory::desc& x, const memory::desc& w,
                       const memory::desc& y) {
    const verify::Trial::Placed& placed = trial.sets().front();
    std::vector<Buffer> keep;
    const Arguments arguments = {
        {DNNL_ARG_SRC, allocate(plan.src_desc(), keep)},
        {DNNL_ARG_WEIGHTS, allocate(plan.weights_desc(), keep)},
        {DNNL_ARG_BIAS, memory(plan.weights_desc(1), engine_, placed.bias.pointer())},
        {DNNL_ARG_DST, allocate(plan.dst_desc(), keep)},
        {DNNL_ARG_SCRATCHPAD, allocate(plan.scratchpad_desc(), keep)}};
    reorder({x, engine_, placed.x.pointer()}, arguments.at(DNNL_ARG_SRC));
    reorder({w, engine_, placed.w.pointer()}, arguments.at(DNNL_ARG_WEIGHTS));
    Contender made = contender(fmt::format("{} {}", plan.impl_info_str(), name),
                               dnnl::primitive(plan), arguments, keep);
    made.deliver = [this, from = arguments.at(DNNL_ARG_DST),
                    to = memory(y, engine_, placed.y.pointer())] { reorder(from, to); };
    return made;
  }

  std::vector<Contender> convolutions(const verify::Trial& trial, const Conv2d& conv) {
    if (conv.flip || conv.per_sample || conv.groups != 1) return {};
    const memory::desc x = describe_images(trial.reference().x);
    const memory::desc y = describe_images(trial.reference().y);
    const memory::dims filters = {conv.k, conv.x.c, conv.kernel.h, conv.kernel.w};
    const memory::desc w(filters, kF32,
                         conv.w_layout == WeightLayout::ohwi ? Tag::ohwi : Tag::oihw);
    const memory::desc bias = conv.bias ? memory::desc({conv.k}, kF32, Tag::a) : memory::desc();

    std::vector<Contender> found;
    for (const auto& [name, tag] :
         {std::pair("any", Tag::any), std::pair("nhwc", Tag::nhwc),
          std::pair("nChw8c", Tag::nChw8c), std::pair("nChw16c", Tag::nChw16c)}) {
      // Its blocked kernels read a few-channel input as nchw.
      const Tag x_tag = conv.x.c < 8 && tag != Tag::nhwc ? Tag::any : tag;
      const dnnl::convolution_forward::primitive_desc plan(
          engine_, dnnl::prop_kind::forward_inference, dnnl::algorithm::convolution_auto,
          {x.get_dims(), kF32, x_tag}, {filters, kF32, Tag::any}, bias, {y.get_dims(), kF32, tag},
          {conv.stride.h, conv.stride.w}, {conv.dilation.h - 1, conv.dilation.w - 1},
          {conv.pad.top, conv.pad.left}, {conv.pad.bottom, conv.pad.right}, attributes(conv.act),
          true);
      // Its reference loops take minutes, and never win.
      if (plan && !std::string_view(plan.impl_info_str()).starts_with("ref")) {
        found.push_back(arithmetic(trial, plan, name, x, w, y));
      }
    }
    return found;
  }

  std::vector<Contender> products(const verify::Trial& trial, const Gemm& gemm) {
    if (gemm.alpha != 1 || gemm.batch != 1) return {};
    const auto describe = [](const verify::Shape& shape) {
      return memory::desc({shape.extents[1], shape.extents[2]}, kF32,
                          {shape.strides[1], shape.strides[2]});
    };
    const memory::desc a = describe(trial.reference().x);
    const memory::desc b = describe(trial.reference().w);
    const memory::desc c = describe(trial.reference().y);
    const dnnl::matmul::primitive_desc plan(
        engine_, a, gemm.prepack == Prepack::b ? memory::desc(b.get_dims(), kF32, Tag::any) : b,
        gemm.bias ? memory::desc({1, gemm.n}, kF32, Tag::ab) : memory::desc(), c,
        attributes(gemm.act));
    return {arithmetic(trial, plan, "matmul", a, b, c)};
  }

  std::vector<Contender> reorders(const verify::Trial& trial) {
    const verify::Reference& shapes = trial.reference();
    memory::desc x;
    memory::desc y;
    if (shapes.x.channels >= 0) {
      x = describe_images(shapes.x);
      y = describe_images(shapes.y);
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
    const memory from(x, engine_, trial.sets().front().x.pointer());
    const memory to(y, engine_, trial.sets().front().y.pointer());
    return {contender("reorder", dnnl::reorder(from, to),
                      {{DNNL_ARG_FROM, from}, {DNNL_ARG_TO, to}}, {})};
  }

  std::string cap_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
};

}  // namespace

std::unique_ptr<Peer> make_onednn(const std::string& architecture) {
  if (architecture == "cpu:avx2") dnnl::set_max_cpu_isa(dnnl::cpu_isa::avx2);
  return std::make_unique<OneDnn>(architecture == "cpu:avx2" ? "AVX2" : "");
}

}  // namespace shapejit::bench
