// Plans that pass an operand through the workspace, with an elementwise kernel before or after the
// layer's own.
#include <algorithm>

#include "src/core/restated_plan.hpp"
#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/cpu/weight_gradient.hpp"
#include "src/operations/conv/planners.hpp"
#include "src/operations/elementwise/operation.hpp"

namespace shapejit::conv {
namespace {

struct Copy {
  bool is_of_x;  ///< Or else of the result.
  const char* word;
  Room::Needs needs;
  std::shared_ptr<const Plan> plan{};
};

class WithCopy final : public Executable {
 public:
  WithCopy(std::unique_ptr<Executable> copy, std::unique_ptr<Executable> layer, const Copy& how)
      : copy_(std::move(copy)), layer_(std::move(layer)), is_of_x_(how.is_of_x), needs_(how.needs) {
    needs_.inner = layer_->footprint();
    add_needs(needs_.inner, copy_->footprint());
  }

  Footprint footprint() const override { return needs_.whole(); }
  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    layer_->pack(input, source, packed, stream);
  }

  void run(const Call& call) const override {
    const Room between(call, needs_);
    Call own = between.call;
    own.pointers[Call::kOutputs] = between.data;
    (is_of_x_ ? copy_ : layer_)->run(own);
    own = between.call;
    own.pointers[Call::kInputs + kFirstFactor] = between.data;
    (is_of_x_ ? layer_ : copy_)->run(own);
  }

 private:
  std::unique_ptr<Executable> copy_, layer_;
  bool is_of_x_;
  Room::Needs needs_;
};

/// The copy's code is the last of its objects.
class PlanWithCopy final : public RestatedPlan {
 public:
  PlanWithCopy(std::unique_ptr<Plan> layer, Copy copy)
      : RestatedPlan(std::move(layer), copy.word), copy_(std::move(copy)) {}

  double estimated_seconds() const override {
    return RestatedPlan::estimated_seconds() + copy_.plan->estimated_seconds();
  }
  Code compile(const std::string& symbol, Listings* listings) const override {
    Code code = RestatedPlan::compile(symbol, listings);
    code.objects.push_back(copy_.plan->compile(symbol + kSuffix, nullptr).object(0));
    return code;
  }
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    Code of_layer = code;
    Code of_copy{code.compiler, {}, code.symbol + kSuffix};
    if (needs_compiler()) {
      of_copy.objects = {code.object(code.objects.size() - 1)};
      of_layer.objects.pop_back();
    }
    return std::make_unique<WithCopy>(copy_.plan->load(of_copy, nullptr),
                                      RestatedPlan::load(of_layer, listings), copy_);
  }

 private:
  static constexpr const char* kSuffix = "_copy";

  Copy copy_;
};

Plans with_copy(Plans plans, Copy copy, const Elementwise& map, std::string_view expression,
                const Machine& machine) {
  using Map = Operation<Elementwise>;
  Plans copies = Map::plan(
      map, std::make_shared<const Formula>(expression, "", Map::epilogue_output(map), map.dtype),
      machine);
  copy.plan = std::move(*std::ranges::min_element(copies, {}, &Plan::estimated_seconds));
  for (auto& own : plans) own = std::make_unique<PlanWithCopy>(std::move(own), copy);
  return plans;
}

/// For plans that read x as `copy`, whose first channels are the expression of x.
Plans with_copy_of_x(Plans plans, const char* word, const Geometry& geometry, const Volumes& copy,
                     std::string_view expression, const Machine& machine) {
  const Volumes& x = geometry.in;
  const DType dtype = geometry.conv.dtype;
  const Room::Needs needs{{}, copy.elements() * size_of(dtype), machine.is_cuda(), machine.device};
  const Elementwise map{.shape = {x.n, x.c, x.size[kDepth], x.size[kHeight], x.size[kWidth]},
                        .x_strides = strides_of(x.axes(kAxes)),
                        .y_strides = strides_of(copy.axes(kAxes)),
                        .dtype = dtype,
                        .align = geometry.conv.align};
  return with_copy(std::move(plans), {true, word, needs}, map, expression, machine);
}

/// Plans for a `larger` gradient of the weights, a part of which `map` then copies to dw.
Plans with_copy_of_dw(const Geometry& larger, const char* word, Elementwise map,
                      const Machine& machine) {
  map.dtype = larger.conv.out_dtype.value_or(larger.conv.dtype);
  map.align = larger.conv.align;
  const Room::Needs needs{{}, larger.weight_count() * size_of(map.dtype), true, machine.device};
  return with_copy(plan_weight_gradient_on_cuda(larger, machine), {false, word, needs}, map, "acc",
                   machine);
}

}  // namespace

Plans plan_with_activated_copy(const Geometry& geometry, const Machine& machine) {
  const Volumes& x = geometry.in;
  Geometry plain = geometry;
  plain.conv.x_slope = 1;
  plain.in = Volumes::dense(x.n, x.c, x.size, geometry.conv.layout == Layout::nhwc);
  return with_copy_of_x(plan(plain, machine), "activated", geometry, plain.in,
                        fmt::format("leaky_relu(acc, {})", geometry.conv.x_slope), machine);
}

Plans plan_without_skipped_pixels(const Geometry& geometry, const Machine& machine) {
  Geometry used = geometry;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    const int64_t stride = std::exchange(used.window[axis].stride, 1);
    used.in.size[axis] = geometry.out.size[axis];
    used.in.strides.along[axis] *= used.in.size[axis] > 1 ? stride : 1;
  }
  Geometry dense = used;
  dense.conv.x_strides.clear();
  dense.in = Volumes::dense(used.in.n, used.in.c, used.in.size, used.conv.layout == Layout::nhwc);
  Plans plans;
  add_pointwise_gradient_plans(dense, machine.isa(), plans);
  return with_copy_of_x(std::move(plans), "sampled", used, dense.in, "acc", machine);
}

Plans plan_with_aligned_pixels(const Geometry& geometry, int64_t channels, const Machine& machine) {
  const Volumes& x = geometry.in;
  Geometry aligned = geometry;
  aligned.in = Volumes::dense(x.n, channels, x.size, true);
  if (channels == x.c) {
    return with_copy_of_x(plan_weight_gradient_on_cuda(aligned, machine), "aligned", geometry,
                          aligned.in, "acc", machine);
  }
  // The further channels are never written. What they hold reaches only the sums that are dropped.
  aligned.conv.x[1] = channels;
  aligned.conv.w_layout = WeightLayout::ohwi;
  aligned.filters = Geometry(aligned.conv).filters;
  const auto strides_in = [](const Filters& dw) {
    return std::vector<int64_t>{dw.filter, dw.channel, std::abs(dw.taps[kWidth])};
  };
  const Elementwise map{.shape = {geometry.out.c, x.c, product_of(geometry.kernel())},
                        .x_strides = strides_in(aligned.filters),
                        .y_strides = strides_in(geometry.filters)};
  return with_copy_of_x(with_copy_of_dw(aligned, "trimmed", map, machine), "aligned", geometry,
                        aligned.in, "acc", machine);
}

Plans plan_with_bundled_groups(const Geometry& geometry, int64_t bundle, const Machine& machine) {
  Geometry bundled = geometry;
  bundled.conv.groups /= bundle;
  bundled.filters = Geometry(bundled.conv).filters;
  const auto strides_in = [&](const Filters& dw, int64_t next_group) {
    return std::vector<int64_t>{bundle * geometry.group_outputs() * dw.filter,
                                geometry.group_outputs() * dw.filter + next_group * dw.channel,
                                dw.filter, dw.channel, std::abs(dw.taps[kWidth])};
  };
  const Elementwise map{.shape = {bundled.conv.groups, bundle, geometry.group_outputs(),
                                  geometry.group_inputs(), product_of(geometry.kernel())},
                        .x_strides = strides_in(bundled.filters, geometry.group_inputs()),
                        .y_strides = strides_in(geometry.filters, 0)};
  return with_copy_of_dw(bundled, "bundled", map, machine);
}

}  // namespace shapejit::conv
