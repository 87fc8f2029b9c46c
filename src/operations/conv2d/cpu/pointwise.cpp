// A 1x1 convolution of nhwc with a few filters is a narrow product: the pixels by the filters.
#include "src/core/restated_plan.hpp"
#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/operations/gemm/cpu/narrow.hpp"

namespace shapejit::conv2d {
namespace {

class Pointwise final : public Executable {
 public:
  Pointwise(Geometry geometry, std::unique_ptr<Executable> product)
      : geometry_(std::move(geometry)), product_(std::move(product)) {}

  Footprint footprint() const override {
    Footprint footprint = product_->footprint();
    footprint.packed[kSecondFactor] = {
        .packed_bytes = geometry_.conv.k * geometry_.conv.x.c * x86::kFloatBytes,
        .format = geometry_.packed_format("rows")};
    return footprint;
  }

  void pack(std::size_t /*input*/, const std::byte* weights, std::byte* packed,
            void* /*stream*/) const override {
    auto* to = reinterpret_cast<float*>(packed);
    for (int64_t k = 0; k < geometry_.conv.k; ++k) {
      geometry_.for_each_weight(k, [&](int64_t /*position*/, int64_t offset) {
        *to++ = reinterpret_cast<const float*>(weights)[offset];
      });
    }
  }

  void run(const Call& call) const override { product_->run(call); }

 private:
  Geometry geometry_;
  std::unique_ptr<Executable> product_;
};

class PointwisePlan final : public RestatedPlan {
 public:
  PointwisePlan(std::unique_ptr<Plan> product, Geometry geometry)
      : RestatedPlan(std::move(product), "pointwise"), geometry_(std::move(geometry)) {}

  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    return std::make_unique<Pointwise>(geometry_, RestatedPlan::load(code, listings));
  }

 private:
  Geometry geometry_;
};

}  // namespace

void add_pointwise_plans(const Geometry& given, x86::Isa isa, Plans& plans) {
  const Geometry geometry = with_rows_joined(given);
  const Conv2d& conv = geometry.conv;
  const Nchw& x = geometry.x.strides;
  const Nchw& y = geometry.y.strides;
  if (conv.dtype != DType::f32 || conv.layout != Layout::nhwc || conv.groups > 1 ||
      geometry.window.taps() > 1 || geometry.y.extents.h > 1 || geometry.window.overhangs(conv.x) ||
      x.c != 1 || y.c != 1 || x.w < conv.x.c || y.w < conv.k)
    return;
  const Gemm gemm{.m = geometry.y.extents.w,
                  .n = conv.k,
                  .k = conv.x.c,
                  .tb = true,
                  .lda = geometry.y.extents.w > 1 ? x.w * conv.stride.w : conv.x.c,
                  .ldc = y.w,
                  .batch = conv.x.n,
                  .stride_a = x.n,
                  .stride_b = 0,
                  .stride_c = y.n,
                  .bias = conv.bias,
                  .residual = conv.residual,
                  .act = conv.act};
  Plans products;
  add_narrow_plans(gemm::Geometry(gemm, geometry.formula), isa, products);
  for (auto& product : products)
    plans.push_back(std::make_unique<PointwisePlan>(std::move(product), geometry));
}

}  // namespace shapejit::conv2d
