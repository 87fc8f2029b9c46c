#pragma once

#include <array>
#include <cstdint>
#include <optional>

namespace shapejit::cuda {

/// How TMA reads an operand of four or five axes, the innermost first. A copy fills swizzled lines
/// of 128 bytes of the first axis, with zeros for what is outside the extents.
struct TensorMap {
  /// For im2col mode, where the axes are channel, w, h, perhaps a depth, and image. Each list
  /// starts with w.
  struct Windows {
    std::array<int, 3> first;  ///< The first window's corner, from the image's first pixel.
    std::array<int, 3> last;   ///< The furthest that a corner may be, from the image's last pixel.
    std::array<int, 3> steps;
  };

  /// Fills in the CUtensorMap that a kernel takes, for an operand at this address. Needs a context.
  void encode(const void* operand, void* descriptor) const;

  int element_bytes;
  bool rounds_to_tf32;
  unsigned axes = 4;  ///< Five only in im2col mode.
  std::array<std::uint64_t, 5> extents{};
  std::array<std::uint64_t, 4> strides{};  ///< In bytes, of all but the first axis.
  unsigned lines = 0;                      ///< Along the second axis, or windows.
  unsigned planes = 1;                     ///< Along the third axis.
  std::optional<Windows> windows{};
};

}  // namespace shapejit::cuda
