#include "src/targets/gpu/product.hpp"

#include <algorithm>

#include "templates/chains.hpp"

namespace shapejit::gpu {

int64_t Arithmetic::longest_fma_chain() const {
  // The error grows as the root of the length, and the bound for halves is four times that of f32.
  return in == DType::f32 ? kLongestChain : 16 * kLongestChain;
}

/// Tensor cores truncate where they add, so a sum of one sign loses up to 7e-9 of itself for each
/// term of its chain, or 4e-9 with bf16 factors. Rounding to bf16 leaves 1.5e-5 of its bound
/// unused, which is the square of its unit roundoff.
int64_t Arithmetic::longest_mma_chain() const {
  if (tf32) return 16384;
  if (out == DType::bf16) return in == DType::bf16 ? 4096 : 2048;
  return 512;
}

int64_t Product::out_access() const {
  View stored = y;
  if (groups == 1) stored.extents.c = columns();
  return stored.access_along_channels();
}

double Product::memory_bytes() const {
  const double pixels = std::min(real(a.extents.n * a.extents.h * a.extents.w),
                                 real(a.rows()) * real(a.window.taps()));
  const double inputs = pixels * real(a.extents.c) * real(a.sample_stride != 0 ? samples : 1);
  const double weights =
      real(b.rows() * b.window.taps() * b.extents.c) * real(b.sample_stride != 0 ? samples : 1);
  const double passes = 1 + (arithmetic.residual ? 1 : 0) + (arithmetic.beta != 0 ? 1 : 0);
  const double outputs = real(y.rows() * y.extents.c) * real(samples) * passes;
  return real(groups) *
         ((inputs + weights) * real(a.element_bytes) + outputs * real(y.element_bytes));
}

double Product::reach() const {
  return std::max({a.reach(samples, groups), b.reach(samples, groups), y.reach(samples, groups)});
}

cuda::Prelude Product::prelude(int64_t tap_depth, int64_t packed_bytes) const {
  cuda::Prelude text(
      extents == Extents::generic_wide || std::max(reach(), real(packed_bytes)) > real(kMaxExtent),
      extents != Extents::constant);
  text.macro("ELEMENT_TYPE", static_cast<int>(arithmetic.in))
      .number("kOutType", static_cast<int>(arithmetic.out))
      .flag("kTf32", arithmetic.tf32)
      .number("kLongestFmaChain", arithmetic.longest_fma_chain())
      .number("kLongestMmaChain", arithmetic.longest_mma_chain())
      .option("kBias", arithmetic.bias)
      .option("kResidual", arithmetic.residual)
      .count("kActivation", static_cast<int>(arithmetic.act))
      .factor("kAlpha", arithmetic.alpha)
      .factor("kBeta", arithmetic.beta)
      .index("kSamples", samples)
      .index("kGroups", groups)
      .index("kOutChannels", out_channels())
      .count("kOutPadding", out_padding())
      .index("kTapDepth", tap_depth)
      .flag("kPacked", !packed_b.empty());
  return text;
}

}  // namespace shapejit::gpu
