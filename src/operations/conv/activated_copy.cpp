// An x_slope for the kernels that read x as it is: they get an activated copy in the workspace.
#include <algorithm>

#include "src/core/restated_plan.hpp"
#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/planners.hpp"
#include "src/operations/elementwise/operation.hpp"

namespace shapejit::conv {
namespace {

class OnActivatedCopy final : public Executable {
 public:
  OnActivatedCopy(std::unique_ptr<Executable> copy, std::unique_ptr<Executable> layer,
                  Room::Needs needs)
      : copy_(std::move(copy)), layer_(std::move(layer)), needs_(std::move(needs)) {
    needs_.inner = layer_->footprint();
    add_needs(needs_.inner, copy_->footprint());
  }

  Footprint footprint() const override { return needs_.whole(); }
  void pack(std::size_t input, const std::byte* source, std::byte* packed,
            void* stream) const override {
    layer_->pack(input, source, packed, stream);
  }

  void run(const Call& call) const override {
    Room activated(call, needs_);
    Call copying = activated.call;
    copying.pointers[Call::kOutputs] = activated.data;
    copy_->run(copying);
    activated.call.pointers[Call::kInputs + kFirstFactor] = activated.data;
    layer_->run(activated.call);
  }

 private:
  std::unique_ptr<Executable> copy_, layer_;
  Room::Needs needs_;
};

/// The copy's code is the last of its objects.
class ActivatedCopyPlan final : public RestatedPlan {
 public:
  ActivatedCopyPlan(std::unique_ptr<Plan> layer, std::shared_ptr<const Plan> copy,
                    Room::Needs needs)
      : RestatedPlan(std::move(layer), "activated"),
        copy_(std::move(copy)),
        needs_(std::move(needs)) {}

  double estimated_seconds() const override {
    return RestatedPlan::estimated_seconds() + copy_->estimated_seconds();
  }
  Code compile(const std::string& symbol, Listings* listings) const override {
    Code code = RestatedPlan::compile(symbol, listings);
    code.objects.push_back(copy_->compile(symbol + kSuffix, nullptr).object(0));
    return code;
  }
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    Code of_copy{code.compiler, {}, code.symbol + kSuffix};
    if (needs_compiler()) of_copy.objects = {code.object(code.objects.size() - 1)};
    return std::make_unique<OnActivatedCopy>(copy_->load(of_copy, nullptr),
                                             RestatedPlan::load(code, listings), needs_);
  }

 private:
  static constexpr const char* kSuffix = "_activate";

  std::shared_ptr<const Plan> copy_;
  Room::Needs needs_;
};

}  // namespace

Plans plan_with_activated_copy(const Geometry& geometry, const Machine& machine) {
  const Conv& conv = geometry.conv;
  const Volumes& x = geometry.in;
  Geometry plain = geometry;
  plain.conv.x_slope = 1;
  plain.in = Volumes::dense(x.n, x.c, x.size, conv.layout == Layout::nhwc);

  using Map = Operation<Elementwise>;
  const Elementwise map{.shape = {x.n, x.c, x.size[kDepth], x.size[kHeight], x.size[kWidth]},
                        .x_strides = strides_of(x.axes(kAxes)),
                        .y_strides = strides_of(plain.in.axes(kAxes)),
                        .dtype = conv.dtype,
                        .align = conv.align};
  Plans copies =
      Map::plan(map,
                std::make_shared<const Formula>(fmt::format("leaky_relu(acc, {})", conv.x_slope),
                                                "", Map::epilogue_output(map), conv.dtype),
                machine);
  const std::shared_ptr<const Plan> copy =
      std::move(*std::ranges::min_element(copies, {}, &Plan::estimated_seconds));
  const Room::Needs needs{
      {}, x.elements() * size_of(conv.dtype), machine.is_cuda(), machine.device};
  Plans plans = plan(plain, machine);
  for (auto& own : plans) own = std::make_unique<ActivatedCopyPlan>(std::move(own), copy, needs);
  return plans;
}

}  // namespace shapejit::conv
