// The host's side of templates/cuda/common/operands.cuh.
#pragma once

#include <optional>

#include "jit/nvrtc/prelude.hpp"
#include "src/core/images.hpp"

namespace shapejit::gpu {

constexpr int64_t kSectorBytes = 32;

/// An operand of each part of a product, as a matrix. Its rows are the windows of some images, and
/// its columns run over a window's taps and then the channels. A plain matrix has images of one
/// pixel, and so do the weights' rows: each is one filter.
struct View {
  /// Which of its extents is given at the call. Its answers then hold for every value of that.
  enum class Varies : std::uint8_t { nothing, images, width };

  /// `alignment` is in bytes.
  View(const Nchw& image_extents, const Nchw& image_strides, DType dtype, int64_t alignment);

  int64_t rows() const { return extents.n * grid().h * grid().w; }
  /// The windows of one image.
  Size2d grid() const;
  bool overhangs() const {
    return window.overhangs(extents) || (varies == Varies::width && window.pad.right > 0);
  }
  /// The first image alone, with the others as further samples.
  View by_image() const;
  /// Whether a row is just a run of channels.
  bool is_matrix() const { return window.taps() == 1 && !overhangs() && block == 1; }
  /// The distance between rows, if they are evenly spaced.
  std::optional<int64_t> row_stride() const;

  /// The most elements, within 16 bytes, to which every run of channels is aligned and can be cut.
  int64_t access_along_channels() const;
  /// Likewise for runs of rows.
  int64_t access_along_rows() const;
  /// The share of its runs that do not start at a multiple of so many bytes, if the operand does.
  double share_of_split_runs(int64_t bytes) const;
  int64_t widest_access() const { return 16 / element_bytes; }

  /// A bound on every offset and coordinate that a kernel forms, in the padding and past the last
  /// tile too.
  double reach(int64_t samples, int64_t groups) const;

  /// Adds the struct that operands.cuh calls a View.
  void specialize(cuda::Prelude& prelude, std::string_view name, int64_t access) const;
  /// Those of its members that follow from the run-time extent.
  std::vector<std::string_view> varying_members() const;

  Nchw extents;  ///< With the channels of one group.
  Nchw strides;  ///< 0 for images, rows or columns of which there is only one.
  int64_t element_bytes;
  int64_t aligned_bytes, aligned_elements;
  int64_t block = 1;
  bool is_of_images = false;  ///< Else it is a plain matrix, in a generic kernel too.
  bool is_in_workspace = false;
  Window window{1, 1, 1, 0};
  int64_t origin = 0;
  int64_t sample_stride = 0;
  /// A group is either further on in memory, or further on among the channels.
  int64_t group_stride = 0, group_channels = 0;
  Varies varies = Varies::nothing;
  bool channel_stride_varies = false;
};

}  // namespace shapejit::gpu
