// Filters that differ from sample to sample: each sample in turn has its own packed, and is
// computed as a batch of one.
#include <cstring>

#include "src/core/restated_plan.hpp"
#include "src/operations/conv/calls.hpp"
#include "src/operations/conv/planners.hpp"

namespace shapejit::conv {
namespace {

class EachSample final : public Executable {
 public:
  EachSample(Geometry geometry, std::unique_ptr<Executable> one_sample, const Machine& machine)
      : geometry_(std::move(geometry)),
        one_sample_(std::move(one_sample)),
        needs_{one_sample_->footprint(), 0, machine.is_cuda(), machine.device} {
    needs_.bytes = std::exchange(needs_.inner.packed, {})[kSecondFactor].packed_bytes;
  }

  Footprint footprint() const override { return needs_.whole(); }

  void run(const Call& call) const override {
    const Room packed(call, needs_);
    const Conv& conv = geometry_.conv;
    for (int64_t n = 0; n < geometry_.in.n; ++n) {
      Call own = packed.call;
      if (conv.pass == ConvPass::backward_weights) {
        advance(own, Call::kInputs, n * geometry_.in.strides.n, conv.dtype);
        advance(own, Call::kInputs + 1, n * geometry_.out.strides.n, conv.dtype);
        advance(own, Call::kOutputs, n * geometry_.weight_count(),
                conv.out_dtype.value_or(conv.dtype));
      } else {
        own = moved(own, geometry_, n, {}, {});
        advance(own, Call::kInputs + kSecondFactor, n * geometry_.weight_count(), conv.dtype);
        if (!needs_.is_cuda) std::memset(packed.data, 0, needs_.bytes);
        one_sample_->pack(kSecondFactor, own.w(), packed.data, call.stream);
        own.pointers[Call::kInputs + kSecondFactor] = packed.data;
      }
      one_sample_->run(own);
    }
  }

 private:
  Geometry geometry_;
  std::unique_ptr<Executable> one_sample_;
  Room::Needs needs_;
};

class EachSamplePlan final : public RestatedPlan {
 public:
  EachSamplePlan(std::unique_ptr<Plan> one_sample, Geometry geometry, Machine machine)
      : RestatedPlan(std::move(one_sample), "per_sample"),
        geometry_(std::move(geometry)),
        machine_(std::move(machine)) {}

  double estimated_seconds() const override {
    return RestatedPlan::estimated_seconds() * real(geometry_.in.n);
  }
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    return std::make_unique<EachSample>(geometry_, RestatedPlan::load(code, listings), machine_);
  }

 private:
  Geometry geometry_;
  Machine machine_;
};

}  // namespace

Plans plan_each_sample(const Geometry& geometry, const Machine& machine) {
  Geometry one = geometry;
  one.conv.per_sample = false;
  one.in.n = one.out.n = 1;
  // Winograd pays for transforming its filters by reusing them.
  if (one.conv.algo == ConvAlgo::automatic) one.conv.algo = ConvAlgo::direct;
  const int64_t dw = geometry.conv.pass == ConvPass::backward_weights ? geometry.weight_count() : 0;
  one.lower_alignment(dw);
  one.lower_alignment(geometry.in.strides.n);
  one.lower_alignment(geometry.out.strides.n);
  for (const Strides& operand : geometry.operands) one.lower_alignment(operand.n);
  Plans plans = plan(one, machine);
  for (auto& own : plans) own = std::make_unique<EachSamplePlan>(std::move(own), geometry, machine);
  return plans;
}

}  // namespace shapejit::conv
