#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace shapejit::cuda {

/// How TMA reads an operand of four axes, the innermost first. A copy fills swizzled lines of 128
/// bytes of the first axis, with zeros for what is outside the extents.
struct TensorMap {
  /// For im2col mode, where the axes are channel, w, h and image. Each pair is w and then h.
  struct Windows {
    std::array<int, 2> first;  ///< The first window's corner, from the image's first pixel.
    std::array<int, 2> last;   ///< The furthest that a corner may be, from the image's last pixel.
    std::array<int, 2> steps;
  };

  /// Fills in the CUtensorMap that a kernel takes, for an operand at this address. Needs a context.
  void encode(const void* operand, void* descriptor) const;

  int element_bytes;
  bool rounds_to_tf32;
  std::array<std::uint64_t, 4> extents{};
  std::array<std::uint64_t, 3> strides{};  ///< In bytes, of all but the first axis.
  unsigned lines = 0;                      ///< Along the second axis, or windows.
  std::optional<Windows> windows{};
};

}  // namespace shapejit::cuda
