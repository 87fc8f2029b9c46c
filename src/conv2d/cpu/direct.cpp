#include "src/conv2d/cpu/direct.hpp"

#include <algorithm>

namespace shapejit::conv2d {
namespace {

using x86::kFloatBytes;

/// Copies a run of pixels to dense memory.
void copy_pixels(const float* from, Axis pixels, Axis channels, float* to) {
  if ((channels.extent == 1 || channels.stride == 1) && pixels.stride == channels.extent) {
    std::copy_n(from, pixels.extent * channels.extent, to);
    return;
  }
  for (int64_t pixel = 0; pixel < pixels.extent; ++pixel) {
    for (int64_t c = 0; c < channels.extent; ++c)
      *to++ = from[pixel * pixels.stride + c * channels.stride];
  }
}

/// Fills `patch` with the part of an image whose top left pixel is `corner`, and zeros outside it.
void stage(const Images& x, const float* image, Size2d corner, const Images& patch, float* to) {
  const bool interleaved = x.layout == Layout::nhwc;
  const Axis channels = interleaved ? Axis{x.extents.c, x.strides.c} : Axis{x.block, 1};
  const int64_t width = patch.extents.w;
  const int64_t begin = std::clamp<int64_t>(-corner.w, 0, width);
  const int64_t end = std::clamp<int64_t>(x.extents.w - corner.w, begin, width);
  for (int64_t c = 0; c < x.extents.c; c += channels.extent) {
    for (int64_t h = corner.h; h < corner.h + patch.extents.h; ++h, to += patch.strides.h) {
      if (h < 0 || h >= x.extents.h || begin == end) {
        std::fill_n(to, patch.strides.h, 0.0F);
        continue;
      }
      std::fill_n(to, begin * channels.extent, 0.0F);
      copy_pixels(image + x.offset(0, c, h, corner.w + begin), {end - begin, x.strides.w}, channels,
                  to + begin * channels.extent);
      std::fill(to + end * channels.extent, to + patch.strides.h, 0.0F);
    }
  }
}

class Direct final : public Executable {
 public:
  Direct(const DirectBlocking& blocking, int threads, Listings* listings)
      : b_(blocking), threads_(threads), input_(b_.staged ? b_.patch_input() : b_.geometry.x) {
    x86::Assembler a(b_.cpu.isa);
    for (int lines = 0; lines < b_.lines.kinds(); ++lines) {
      for (int pixels = 0; pixels < b_.pixels.kinds(); ++pixels) {
        for (int filters = 0; filters < b_.filters.kinds(); ++filters) {
          products_[lines][pixels][filters] =
              emit_product(a, product(b_.lines.size_of_kind(lines), b_.pixels.size_of_kind(pixels),
                                      b_.filters.size_of_kind(filters)));
        }
      }
    }
    code_ = a.finish(listings);
  }

  Footprint footprint() const override {
    const Geometry& geometry = b_.geometry;
    return {code_.size(),
            b_.staged ? input_.span() * kFloatBytes : 0,
            threads_,
            {geometry.conv.k * geometry.reduction() * kFloatBytes, b_.packed_floats() * kFloatBytes,
             geometry.packed_format(fmt::format("direct panel={}", b_.panel()))}};
  }

  void pack(const void* weights, void* packed) const override {
    const Geometry& geometry = b_.geometry;
    const int64_t panel = b_.panel();
    for (int64_t k = 0; k < geometry.conv.k; ++k) {
      float* to =
          static_cast<float*>(packed) + k / panel * panel * geometry.reduction() + k % panel;
      geometry.for_each_weight(k, [&](int64_t position, int64_t offset) {
        to[position * panel] = static_cast<const float*>(weights)[offset];
      });
    }
  }

  void run(const Call& call) const override {
    const FloatOperands operands(call);
    const Geometry& geometry = b_.geometry;
    const Window& window = geometry.window;
    call.team.share(b_.items(), [&](int64_t begin, int64_t end, std::byte* scratch) {
      auto* staged = reinterpret_cast<float*>(scratch);
      for (int64_t item = begin; item < end; ++item) {
        const int64_t filters = item % b_.filters.count();
        const int64_t patch = item / b_.filters.count();
        const int64_t pixels = patch % b_.pixels.count();
        const int64_t lines = patch / b_.pixels.count() % b_.lines.count();
        const int64_t n = patch / b_.pixels.count() / b_.lines.count();
        const Size2d corner(b_.lines.begin(lines) * window.stride.h - window.pad.top,
                            b_.pixels.begin(pixels) * window.stride.w - window.pad.left);
        const float* image = operands.x + n * geometry.x.strides.n;
        if (b_.staged && (item == begin || filters == 0))
          stage(geometry.x, image, corner, input_, staged);

        const int64_t k = b_.filters.begin(filters);
        const int64_t offset =
            geometry.y.offset(n, k, b_.lines.begin(lines), b_.pixels.begin(pixels));
        code_.function_at<x86::ProductFunction>(
            products_[b_.lines.kind(lines)][b_.pixels.kind(pixels)][b_.filters.kind(filters)])(
            b_.staged ? staged : image + input_.offset(0, 0, corner.h, corner.w),
            operands.w + k * geometry.reduction(), operands.y + offset, operands.bias(k),
            operands.residual(offset));
      }
    });
  }

 private:
  x86::Product product(int64_t lines, int64_t pixels, int64_t filters) const {
    const Geometry& geometry = b_.geometry;
    const Conv2d& conv = geometry.conv;
    // A stride that is never taken may be too large to multiply.
    const auto times = [](int64_t count, int64_t step, int64_t stride) {
      return count > 1 ? step * stride : 0;
    };
    const Nchw& strides = input_.strides;
    return {.lines = lines,
            .rows = pixels,
            .columns = filters,
            .depth = conv.x.c,
            .taps = {{conv.kernel.h, conv.dilation.h * strides.h},
                     {conv.kernel.w, conv.dilation.w * strides.w}},
            .a = {times(pixels, conv.stride.w, strides.w), strides.c, input_.block},
            .a_line_stride = times(lines, conv.stride.h, strides.h),
            .panel_vectors = DirectBlocking::kPanelVectors,
            .b_row_stride = b_.panel(),
            .b_panel_stride = b_.panel() * geometry.reduction(),
            .prefetch_b = b_.packed_floats() * kFloatBytes > CpuModel::l2_bytes() / 2,
            .c = line_of(geometry.y),
            .c_line_stride = geometry.y.strides.h,
            .epilogue = epilogue_of(conv)};
  }

  DirectBlocking b_;
  int threads_;
  Images input_;  // What the micro-kernel reads: the caller's images or the staged patch.
  std::size_t products_[2][2][2] = {};
  x86::CodeBlock code_;
};

}  // namespace

std::unique_ptr<Executable> emit_direct(const DirectBlocking& blocking, int threads,
                                        Listings* listings) {
  return std::make_unique<Direct>(blocking, threads, listings);
}

}  // namespace shapejit::conv2d
