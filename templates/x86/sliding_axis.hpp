// One axis of a window that slides over an image, for the kernels that read it where it lies and
// leave out the taps in the padding.
#pragma once

#include <algorithm>
#include <functional>

#include "jit/arithmetic.hpp"
#include "jit/x86/assembler.hpp"

namespace shapejit::x86 {

struct Range {
  /// The numbers below `count` for which first + number * step is in 0 to extent - 1.
  static Range inside(int64_t first, int64_t step, int64_t count, int64_t extent) {
    const int64_t begin = std::clamp<int64_t>(ceil_div(-first, step), 0, count);
    return {begin, std::clamp<int64_t>(ceil_div(extent - first, step), begin, count)};
  }

  int64_t size() const { return end - begin; }
  bool contains(int64_t number) const { return number >= begin && number < end; }
  bool operator==(const Range&) const = default;

  int64_t begin, end;
};

struct SlidingAxis {
  int64_t pixel_of(int64_t output, int64_t tap) const {
    return output * stride + tap * dilation - pad;
  }
  Range taps_inside(int64_t output) const {
    return Range::inside(pixel_of(output, 0), dilation, taps, extent);
  }
  Range outputs_inside(int64_t tap) const {
    return Range::inside(pixel_of(0, tap), stride, outputs, extent);
  }
  /// From the first output that has a tap inside to the last.
  Range reached() const { return {outputs_inside(taps - 1).begin, outputs_inside(0).end}; }
  /// The outputs that have every tap inside.
  Range interior() const {
    const int64_t begin = outputs_inside(0).begin;
    return {begin, std::max(begin, outputs_inside(taps - 1).end)};
  }

  /// The axis of some of the outputs.
  SlidingAxis part(int64_t first, int64_t count) const {
    return {count, taps, stride, dilation, pad - first * stride, extent};
  }

  /// At most how many times for_tiles() calls its body.
  int64_t written_tiles(int64_t tile) const {
    return std::min(ceil_div(outputs, tile), (outputs - interior().size()) / tile + 4);
  }

  /// Calls body(first output, count) for each tile at a border, and once for the loop over the
  /// interior ones. `steps` are what that loop adds for a tile, so the body counts its offsets from
  /// output 0.
  void for_tiles(Assembler& a, int64_t tile, const std::vector<Step>& steps,
                 const std::function<void(int64_t, int64_t)>& body) const {
    const Range inner = interior();
    for (int64_t first = 0; first < outputs;) {
      const int64_t tiles =
          inner.contains(first) ? std::max<int64_t>((inner.end - first) / tile, 1) : 1;
      a.repeat(tiles, steps, [&] { body(first, std::min(tile, outputs - first)); });
      first += tiles * tile;
    }
  }

  int64_t outputs, taps, stride, dilation;
  int64_t pad;     ///< Before pixel 0.
  int64_t extent;  ///< Of the image.
};

}  // namespace shapejit::x86
