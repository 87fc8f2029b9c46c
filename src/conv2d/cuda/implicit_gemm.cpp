// Plans, specializes and launches templates/cuda/conv2d.cu.
#include <array>
#include <cstdlib>
#include <memory>
#include <numeric>

#include "jit/nvrtc/compiler.hpp"
#include "jit/nvrtc/function.hpp"
#include "src/conv2d/planners.hpp"
#include "src/core/operation.hpp"
#include "src/tensor_core/cost_model.hpp"
#include "templates/embedded.hpp"

namespace shapejit::conv2d {
namespace {

using tensor_core::kElementBytes;
using tensor_core::Tiling;

/// The most elements, up to 8, to which every pixel's channels are aligned and can be cut.
int64_t access_width(const Images& images, int64_t alignment) {
  int64_t width = std::gcd(std::gcd(int64_t{8}, alignment / kElementBytes), images.extents.c);
  for (const int64_t stride : {images.strides.n, images.strides.h, images.strides.w}) {
    width = std::gcd(width, stride);
  }
  return width;
}

/// The distance between pixels if the whole batch has them evenly spaced, and else 0.
int64_t pixel_stride(const Images& images) {
  const auto [n, c, h, w] = images.extents;
  const bool even =
      images.rows_adjoin() && (n == 1 || images.strides.n == h * w * images.strides.w);
  return even ? images.strides.w : 0;
}

/// What all the plans of one problem share.
struct Setting {
  Setting(const Geometry& problem, const Machine& machine)
      : geometry(problem),
        gpu(machine.sm()),
        device(machine.device),
        alignment(problem.conv.align.value_or(default_alignment(problem.conv.dtype, machine))),
        product{problem.pixels(),
                problem.conv.k,
                problem.reduction(),
                access_width(problem.x, alignment),
                real(problem.x.span() * kElementBytes),
                problem.window.overhangs(problem.conv.x)} {}

  /// Whether an offset may pass 31 bits, counting the taps in the padding and past the last one.
  bool needs_wide_index(const Tiling& tiling) const {
    const Conv2d& conv = geometry.conv;
    const Nchw& strides = geometry.x.strides;
    const double down =
        real(conv.pad.top + conv.pad.bottom + tensor_core::kStepDepth * conv.dilation.h);
    const double across = real(conv.pad.left + conv.pad.right + conv.dilation.w);
    const double x_reach = real(geometry.x.span()) + down * (std::abs(real(strides.h)) + 1) +
                           across * (std::abs(real(strides.w)) + 1);
    return std::max({x_reach, real(conv.x.h) + down, real(conv.x.w) + across,
                     real(geometry.y.span() + tiling.tile_n), real(product.rows + tiling.tile_m),
                     real(tiling.packed_elements(product))}) > real(kMaxExtent);
  }

  std::string source(const Tiling& tiling) const {
    const Conv2d& conv = geometry.conv;
    const Images& x = geometry.x;
    const Images& y = geometry.y;
    const bool overhangs = geometry.window.overhangs(conv.x);
    const bool pointwise = geometry.window.taps() == 1 && !overhangs && y.extents.h == conv.x.h &&
                           y.extents.w == conv.x.w;
    cuda::Prelude prelude(needs_wide_index(tiling));
    tiling.specialize(prelude, product, gpu);
    return prelude.index("kChannels", conv.x.c)
        .index("kHeight", conv.x.h)
        .index("kWidth", conv.x.w)
        .index("kOutH", y.extents.h)
        .index("kOutW", y.extents.w)
        .index("kKernelW", conv.kernel.w)
        .index("kStrideH", conv.stride.h)
        .index("kStrideW", conv.stride.w)
        .index("kDilationH", conv.dilation.h)
        .index("kDilationW", conv.dilation.w)
        .index("kPadTop", conv.pad.top)
        .index("kPadLeft", conv.pad.left)
        .flag("kOverhangs", overhangs)
        .index("kXStrideN", conv.x.n > 1 ? x.strides.n : 0)
        .index("kXStrideH", x.strides.h)
        .index("kXStrideW", x.strides.w)
        .index("kXPixelStride", pointwise ? pixel_stride(x) : 0)
        .index("kYStrideN", conv.x.n > 1 ? y.strides.n : 0)
        .index("kYStrideH", y.extents.h > 1 ? y.strides.h : 0)
        .index("kYStrideW", y.strides.w)
        .index("kYPixelStride", pixel_stride(y))
        .flag("kWholeChunks", access_width(y, alignment) == 8)
        .flag("kBf16", conv.dtype == DType::bf16)
        .flag("kBias", conv.bias)
        .flag("kResidual", conv.residual)
        .number("kActivation", static_cast<int>(conv.act))
        .including("conv2d.cu");
  }

  Geometry geometry;
  tensor_core::Gpu gpu;
  int device;
  int64_t alignment;
  tensor_core::Product product;
};

class ImplicitGemm final : public Executable {
 public:
  ImplicitGemm(const Setting& setting, const Tiling& tiling, const std::string& cubin)
      : setting_(setting), tiling_(tiling), cubin_bytes_(cubin.size()) {
    if (setting.device < 0) return;
    function_ = std::make_unique<cuda::Function>(
        setting.device, cubin, "shapejit_conv2d",
        cuda::LaunchShape{static_cast<unsigned>(tiling.blocks(setting.product)),
                          static_cast<unsigned>(tiling.threads()),
                          static_cast<unsigned>(tiling.shared_bytes()),
                          setting.gpu.is_hopper_or_later()});
  }

  Footprint footprint() const override {
    const tensor_core::Product& product = setting_.product;
    const std::string format =
        fmt::format("tensor_core columns={}", tiling_.packed_columns(product));
    // The driver keeps a copy of the cubin, and the device another.
    return {.code_bytes = 2 * cubin_bytes_,
            .packed_w = {product.columns * product.reduction * kElementBytes,
                         tiling_.packed_elements(product) * kElementBytes,
                         setting_.geometry.packed_format(format)}};
  }

  void pack(Input /*which*/, const std::byte* weights, std::byte* packed) const override {
    const Geometry& geometry = setting_.geometry;
    const auto* from = reinterpret_cast<const std::uint16_t*>(weights);
    auto* to = reinterpret_cast<std::uint16_t*>(packed);
    for (int64_t k = 0; k < geometry.conv.k; ++k) {
      geometry.for_each_weight(k, [&](int64_t position, int64_t offset) {
        to[tiling_.packed_offset(setting_.product, k, position)] = from[offset];
      });
    }
  }

  void run(const Call& call) const override {
    Call copy = call;
    std::array<void*, 5> arguments = {&copy.x, &copy.w, &copy.bias, &copy.residual, &copy.y};
    function_->launch(arguments.data(), call.stream);
  }

 private:
  Setting setting_;
  Tiling tiling_;
  std::size_t cubin_bytes_;
  std::unique_ptr<cuda::Function> function_;  // Null if this machine has no such GPU.
};

class ImplicitGemmPlan final : public Plan {
 public:
  ImplicitGemmPlan(std::shared_ptr<const Setting> setting, const Tiling& tiling)
      : setting_(std::move(setting)),
        tiling_(tiling),
        estimate_(estimate(setting_->product, tiling, setting_->gpu)) {}

  std::string name() const override { return "implicit_gemm " + tiling_.name(); }
  double estimated_seconds() const override { return estimate_.seconds; }
  std::string reason() const override { return estimate_.reason(); }
  bool needs_compiler() const override { return true; }

  Code compile(Listings* listings) const override {
    return {cuda::compiler_version(),
            {cuda::compile(setting_->source(tiling_), templates::cuda_sources(), setting_->gpu.sm,
                           listings)}};
  }

  std::unique_ptr<Executable> load(const Code& code, Listings* /*listings*/) const override {
    return std::make_unique<ImplicitGemm>(*setting_, tiling_, code.object(0));
  }

 private:
  std::shared_ptr<const Setting> setting_;
  Tiling tiling_;
  tensor_core::Estimate estimate_;
};

void check_supported(const Geometry& geometry) {
  const Conv2d& conv = geometry.conv;
  require<UnsupportedProblem>(conv.dtype == DType::f16 || conv.dtype == DType::bf16, "dtype",
                              "conv2d on CUDA takes f16 or bf16, not {}", to_text(conv.dtype));
  require<UnsupportedProblem>(!conv.out_dtype, "out_dtype", "must be the same as dtype on CUDA");
  require<UnsupportedProblem>(conv.groups == 1, "groups", "conv2d on CUDA takes 1, not {}",
                              conv.groups);
  require<UnsupportedProblem>(!conv.per_sample, "per_sample",
                              "conv2d on CUDA takes shared filters only");
  require<UnsupportedProblem>(conv.layout == Layout::nhwc, "layout",
                              "conv2d on CUDA takes nhwc, not {}", to_text(conv.layout));
  require<UnsupportedProblem>(conv.algo == ConvAlgo::automatic || conv.algo == ConvAlgo::direct,
                              "algo", "conv2d on CUDA takes auto or direct, not {}",
                              to_text(conv.algo));
  require<UnsupportedProblem>(geometry.x.strides.c == 1, "x_strides",
                              "nhwc channels must have stride 1");
  require<UnsupportedProblem>(geometry.y.strides.c == 1, "y_strides",
                              "nhwc channels must have stride 1");
  require<UnsupportedProblem>(geometry.reduction() <= kMaxExtent, "kernel",
                              "a filter may have at most {} weights on CUDA", kMaxExtent);
}

}  // namespace

Plans plan_on_cuda(const Geometry& geometry, const Machine& machine) {
  check_supported(geometry);
  const auto setting = std::make_shared<const Setting>(geometry, machine);
  Plans plans;
  for (const Tiling& tiling : candidate_tilings(setting->product, setting->gpu)) {
    plans.push_back(std::make_unique<ImplicitGemmPlan>(setting, tiling));
  }
  require<UnsupportedProblem>(!plans.empty(), "x",
                              "the output needs more blocks than one launch has; split the batch");
  return plans;
}

}  // namespace shapejit::conv2d
