#include "src/operations/conv2d/cpu/staging.hpp"

namespace shapejit::conv2d {

void Staging::stage(const std::byte* images, const Nchw& corner, int64_t count,
                    const x86::Requantization& scalars, std::byte* to) const {
  const Axis channels = x.layout == Layout::nhwc ? Axis{count, x.strides.c} : Axis{staged.block, 1};
  // The pixels of a run are evenly spaced, `step` apart.
  const int64_t run = columns.sparse && columns.taps > 1 ? 1 : columns.extent;
  const int64_t step = columns.sparse && run > 1 ? columns.source_stride : 1;
  const int64_t pixel = staged.strides.w;
  const int64_t pixel_bytes = pixel * numerics.operand_bytes();
  const int64_t in_bytes = size_of(numerics.in);
  // A run from (h, w) on.
  const auto stage_run = [&](int64_t c, int64_t h, int64_t w) {
    const auto [begin, end] = h >= 0 && h < x.extents.h
                                  ? x86::Range::inside(w, step, run, x.extents.w)
                                  : x86::Range{run, run};
    if (begin > 0) numerics.fill_with_zero(to, begin * pixel, scalars);
    if (end < run) numerics.fill_with_zero(to + end * pixel_bytes, (run - end) * pixel, scalars);
    if (begin == end) return;
    numerics.convert(images + x.offset(corner.n, c, h, w + begin * step) * in_bytes,
                     {end - begin, end - begin > 1 ? step * x.strides.w : x.strides.w}, channels,
                     to + begin * pixel_bytes, pixel);
  };
  for (int64_t c = corner.c; c < corner.c + count; c += channels.extent) {
    for (int64_t row = 0; row < rows.extent; ++row) {
      for (int64_t column = 0; column < columns.extent; column += run, to += run * pixel_bytes)
        stage_run(c, corner.h + rows.source(row), corner.w + columns.source(column));
    }
  }
}

}  // namespace shapejit::conv2d
