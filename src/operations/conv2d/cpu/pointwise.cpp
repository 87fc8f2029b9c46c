// A 1x1 convolution is a product: the pixels by the filters. In nchw both x and y are transposed.
#include "src/core/restated_plan.hpp"
#include "src/operations/conv2d/cpu/algorithms.hpp"
#include "src/operations/gemm/cpu/blocking.hpp"
#include "src/operations/gemm/cpu/narrow.hpp"
#include "src/operations/gemm/cpu/passing.hpp"

namespace shapejit::conv2d {
namespace {

constexpr std::string_view kFormat = "rows";

class Pointwise final : public Executable {
 public:
  Pointwise(Geometry geometry, std::unique_ptr<Executable> product)
      : geometry_(std::move(geometry)), product_(std::move(product)) {}

  Footprint footprint() const override {
    Footprint footprint = product_->footprint();
    footprint.packed[kSecondFactor] = {
        .packed_bytes = geometry_.conv.k * geometry_.conv.x.c * x86::kFloatBytes,
        .format = geometry_.packed_format(kFormat)};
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

  std::string packed_format() const override { return geometry_.packed_format(kFormat); }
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
  const int64_t pixels = geometry.y.extents.w;
  const bool is_planar = conv.layout == Layout::nchw;
  const bool has_rows =
      is_planar ? x.w == 1 && y.w == 1 && conv.stride.w == 1 && x.c >= pixels && y.c >= pixels
                : x.c == 1 && y.c == 1 && x.w >= conv.x.c && y.w >= conv.k;
  if (conv.dtype != DType::f32 || geometry.x.block > 1 || conv.groups > 1 ||
      geometry.window.taps() > 1 || geometry.y.extents.h > 1 || geometry.window.overhangs(conv.x) ||
      !has_rows)
    return;
  gemm::Geometry product(Gemm{.m = pixels,
                              .n = conv.k,
                              .k = conv.x.c,
                              .ta = is_planar,
                              .tb = true,
                              .lda = is_planar ? x.c : x.w * columns_of(geometry).stride,
                              .batch = conv.x.n,
                              .stride_a = x.n,
                              .stride_b = 0,
                              .bias = conv.bias,
                              .residual = conv.residual,
                              .act = conv.act},
                         geometry.formula);
  product.c = is_planar ? gemm::Matrices(pixels, conv.k, true, y.c, conv.x.n, y.n)
                        : gemm::Matrices(pixels, conv.k, false, y.w, conv.x.n, y.n);
  Plans products;
  add_narrow_plans(product, isa, products);
  if (is_planar) {
    add_passing_plans(product.swapped(), isa, products);
    add_blocked_plans(product.swapped(), kF32, isa, products);
  }
  // In nhwc the direct plans have their filters packed beforehand. They lose only by storing pixels
  // that start within a cache line.
  if (!is_planar && y.w * x86::kFloatBytes % x86::kCacheLine != 0 &&
      conv.k * conv.x.c * x86::kFloatBytes <= cpu::l2_bytes() / 8)
    add_passing_plans(product, isa, products);
  for (auto& plan : products)
    plans.push_back(std::make_unique<PointwisePlan>(std::move(plan), geometry));
}

}  // namespace shapejit::conv2d
