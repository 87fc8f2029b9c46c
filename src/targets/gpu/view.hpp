// The host's side of templates/cuda/common/operands.cuh.
#pragma once

#include <memory>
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

  /// The third axis of volumes, outside the height, and the window along it.
  struct Depth {
    bool exists() const { return extent > 1 || taps > 1 || before + after > 0; }
    int64_t reach() const { return (taps - 1) * dilation + 1; }
    int64_t grid() const { return (extent + before + after - reach()) / step + 1; }
    bool overhangs() const { return before > 0 || (grid() - 1) * step + reach() > extent; }

    int64_t extent = 1, stride = 0;
    int64_t taps = 1, step = 1, dilation = 1, before = 0, after = 0;
  };

  /// `alignment` is in bytes.
  View(const Nchw& image_extents, const Nchw& image_strides, DType dtype, int64_t alignment);

  int64_t rows() const { return extents.n * depth.grid() * grid().h * grid().w; }
  int64_t taps() const { return depth.taps * window.taps(); }
  /// The elements of one part that are read.
  double elements() const;
  /// The windows of one image.
  Size2d grid() const;
  bool overhangs() const {
    return window.overhangs(extents) || depth.overhangs() ||
           (varies == Varies::width && window.pad.right > 0);
  }
  /// The first image alone, with the others as further samples.
  View by_image() const;
  /// With a row for each tap and channel, and a column for each window. Unless `keeps_windows`, it
  /// is a plain matrix where it can be.
  View transposed_windows(bool keeps_windows) const;
  /// Whether a row is just a run of channels.
  bool is_matrix() const {
    return window.taps() == 1 && !overhangs() && block == 1 && !depth.exists() && !windows;
  }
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
  Depth depth{};
  /// Of a matrix from transposed_windows(), which has no strides of its own.
  std::shared_ptr<const View> windows{};
  /// Weights that are packed may have their filters in runs of so many, which are so far apart.
  Axis runs{kMaxExtent, 0};
  int64_t origin = 0;
  int64_t sample_stride = 0;
  /// A group is either further on in memory, or further on among the channels.
  int64_t group_stride = 0, group_channels = 0;
  Varies varies = Varies::nothing;
  bool channel_stride_varies = false;
};

}  // namespace shapejit::gpu
