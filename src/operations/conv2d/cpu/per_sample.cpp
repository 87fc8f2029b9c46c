// Per-sample filters are new at every call, so each thread packs an image's filters into its
// scratch and then runs any of the ordinary algorithms on that image.
#include <cstring>

#include "src/operations/conv2d/cpu/algorithms.hpp"

namespace shapejit::conv2d {
namespace {

class PerSample final : public Executable {
 public:
  PerSample(const Geometry& geometry, std::unique_ptr<Executable> one_image, int threads)
      : geometry_(geometry),
        one_image_(std::move(one_image)),
        packed_bytes_(round_up(one_image_->footprint().packed[kSecondFactor].packed_bytes,
                               Team::kScratchAlignment)),
        threads_(threads) {}

  Footprint footprint() const override {
    const Footprint inner = one_image_->footprint();
    return {inner.code_bytes, packed_bytes_ + inner.scratch_bytes, threads_};
  }

  void run(const Call& call) const override {
    const Conv2d& conv = geometry_.conv;
    const int64_t in_bytes = size_of(conv.dtype);
    call.team.share(conv.x.n, [&](int64_t begin, int64_t end, std::byte* scratch) {
      for (int64_t n = begin; n < end; ++n) {
        std::memset(scratch, 0, packed_bytes_);
        one_image_->pack(kSecondFactor, call.w() + n * conv.k * geometry_.reduction() * in_bytes,
                         scratch, nullptr);
        one_image_->run(call_for_image(call, n, scratch));
      }
    });
  }

 private:
  Call call_for_image(Call call, int64_t n, std::byte* scratch) const {
    const Conv2d& conv = geometry_.conv;
    const auto advance = [&](std::size_t slot, int64_t stride, DType dtype) {
      call.pointers[slot] = offset_by(call.pointers[slot], n * stride * size_of(dtype));
    };
    advance(Call::kInputs + kFirstFactor, geometry_.x.strides.n, conv.dtype);
    call.pointers[Call::kInputs + kSecondFactor] = scratch;
    for (const std::size_t slot : {Call::kOutputs, Call::kResidual})
      advance(slot, geometry_.y.strides.n, conv.out_dtype.value_or(conv.dtype));
    for (std::size_t i = 0; geometry_.formula && i < geometry_.formula->operands.size(); ++i) {
      const Broadcast& operand = geometry_.formula->operands[i];
      advance(Call::kFormulaOperands + i, operand.strides.n, operand.dtype);
    }
    call.team = {nullptr, 1, scratch + packed_bytes_, 0};
    return call;
  }

  Geometry geometry_;
  std::unique_ptr<Executable> one_image_;
  int64_t packed_bytes_;
  int threads_;
};

class PerSamplePlan final : public Plan {
 public:
  PerSamplePlan(const Geometry& geometry, std::unique_ptr<Plan> one_image)
      : geometry_(geometry), one_image_(std::move(one_image)) {}

  std::string algorithm() const override { return one_image_->algorithm(); }
  std::string parameters() const override { return one_image_->parameters() + " per_sample"; }
  double estimated_seconds() const override {
    return one_image_->estimated_seconds() * real(geometry_.conv.x.n);
  }
  std::string reason() const override { return "for each image, " + one_image_->reason(); }

  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    return std::make_unique<PerSample>(geometry_, one_image_->load(code, listings),
                                       useful_threads(estimated_seconds(), geometry_.conv.x.n));
  }

 private:
  Geometry geometry_;
  std::unique_ptr<Plan> one_image_;
};

}  // namespace

std::unique_ptr<Plan> for_each_sample(const Geometry& geometry, std::unique_ptr<Plan> one_image) {
  return std::make_unique<PerSamplePlan>(geometry, std::move(one_image));
}

}  // namespace shapejit::conv2d
