#include "src/targets/gpu/view.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace shapejit::gpu {
namespace {

int64_t common_divisor(std::initializer_list<int64_t> numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
}

/// The axes that rows are counted along, innermost first, with those that continue each other
/// merged. One that varies counts as 1 long, which promises the least, and nothing continues it.
std::vector<Axis> row_axes(const View& view) {
  std::vector<Axis> merged;
  bool is_open = false;
  const auto add = [&](int64_t extent, int64_t step, int64_t stride, bool varies) {
    if (varies) extent = 1;
    if (extent == 1 && !varies) return;
    if (is_open &&
        real(step) * real(stride) == real(merged.back().extent) * real(merged.back().stride)) {
      merged.back().extent *= extent;
    } else {
      merged.push_back({extent, step * stride});
    }
    is_open = !varies;
  };
  add(view.grid().w, view.window.stride.w, view.strides.w, view.varies == View::Varies::width);
  add(view.grid().h, view.window.stride.h, view.strides.h, false);
  add(view.depth.grid(), view.depth.step, view.depth.stride, false);
  add(view.extents.n, 1, view.strides.n, view.varies == View::Varies::images);
  return merged;
}

}  // namespace

View::View(const Nchw& image_extents, const Nchw& image_strides, DType dtype, int64_t alignment)
    : extents(image_extents),
      strides{extents.n > 1 ? image_strides.n : 0, image_strides.c,
              extents.h > 1 ? image_strides.h : 0, extents.w > 1 ? image_strides.w : 0},
      element_bytes(size_of(dtype)),
      aligned_bytes(alignment),
      aligned_elements(std::max<int64_t>(alignment / element_bytes, 1)) {}

Size2d View::grid() const {
  const Nchw output = window.output(extents, 1);
  return {output.h, output.w};
}

View View::by_image() const {
  View image = *this;
  image.extents.n = 1;
  image.sample_stride = std::exchange(image.strides.n, 0);
  return image;
}

double View::elements() const {
  if (windows) return windows->elements();
  const double pixels = real(extents.n * depth.extent * extents.h * extents.w);
  return std::min(pixels, real(rows()) * real(taps())) * real(extents.c);
}

View View::transposed_windows(bool keeps_windows) const {
  View matrix = *this;
  matrix.extents = {taps() * extents.c, rows(), 1, 1};
  matrix.window = {1, 1, 1, 0};
  matrix.depth = {};
  matrix.is_of_images = false;
  if (!keeps_windows && is_matrix() && row_stride()) {
    matrix.strides = {extents.c > 1 ? strides.c : 0, rows() > 1 ? row_stride().value_or(1) : 1};
  } else {
    // These say only which way its memory runs.
    matrix.strides = strides.c == 1 ? Nchw{1, 0} : Nchw{0, 1};
    matrix.windows = std::make_shared<const View>(*this);
  }
  return matrix;
}

std::optional<int64_t> View::row_stride() const {
  const std::vector<Axis> axes = row_axes(*this);
  if (axes.size() > 1) return std::nullopt;
  return axes.empty() ? 0 : axes.front().stride;
}

int64_t View::access_along_channels() const {
  if (windows) return windows->access_along_rows();
  if (block == 1 && strides.c != 1) return 1;
  return common_divisor({widest_access(), aligned_elements, extents.c, strides.n, strides.h,
                         strides.w, depth.stride, origin, sample_stride, group_stride,
                         group_channels, block > 1 ? std::gcd(block, strides.c) : 0});
}

int64_t View::access_along_rows() const {
  if (windows) return windows->access_along_channels();
  const std::vector<Axis> axes = row_axes(*this);
  if (!is_matrix() || axes.empty() || axes.front().stride != 1) return 1;
  int64_t access = common_divisor({widest_access(), aligned_elements, axes.front().extent,
                                   strides.c, origin, sample_stride, group_stride});
  for (std::size_t i = 1; i < axes.size(); ++i) access = std::gcd(access, axes[i].stride);
  return access;
}

double View::share_of_split_runs(int64_t bytes) const {
  if (windows) return windows->share_of_split_runs(bytes);
  const int64_t between = strides.c == 1
                              ? common_divisor({strides.n, strides.h, strides.w, depth.stride})
                              : common_divisor({strides.c, strides.n == 1 ? 0 : strides.n});
  const int64_t step = common_divisor({between, sample_stride, group_stride, group_channels});
  const int64_t aligned =
      std::gcd(step * element_bytes, aligned_bytes < 16 ? aligned_bytes : bytes);
  return 1 - real(aligned) / real(bytes);
}

double View::reach(int64_t samples, int64_t groups) const {
  if (windows) return 2 * windows->reach(samples, groups) + real(rows() + extents.c);
  // No tile has more rows, and no block looks further ahead in the reduction.
  constexpr double kSlack = 256;
  constexpr double kStepsAhead = 64;
  const auto along = [](double count, int64_t stride) {
    return count * (std::abs(real(stride)) + 1);
  };
  const Padding& pad = window.pad;
  const double taps_ahead =
      taps() > 1 ? kStepsAhead * kSlack / real(std::max<int64_t>(extents.c, 1)) : 0;
  const double down = real(extents.h + pad.top + pad.bottom) + kSlack * real(window.stride.h) +
                      taps_ahead * real(window.dilation.h);
  const double across = real(extents.w + pad.left + pad.right) + kSlack * real(window.stride.w);
  const double channels = real(extents.c + groups * group_channels) + kSlack;
  const double images = real(extents.n) + kSlack / real(depth.grid() * grid().h * grid().w);
  const double deep = !depth.exists()
                          ? 0
                          : real(depth.extent + depth.before + depth.after + depth.step) +
                                (taps_ahead / real(window.taps()) + 1) * real(depth.dilation);
  return along(images, strides.n) + along(deep, depth.stride) +
         along(channels / real(block), strides.c) + along(down, strides.h) +
         along(across, strides.w) + along(real(samples), sample_stride) +
         along(real(groups), group_stride) + real(rows()) + channels * real(taps());
}

void View::specialize(cuda::Prelude& prelude, std::string_view name, int64_t access) const {
  const bool any_images = prelude.is_generic() && is_of_images;
  if (windows) windows->specialize(prelude, fmt::format("WindowsOf{}", name), access);
  prelude.open_struct(name, "layout::PlainView");
  if (windows)
    prelude.fixed_bool("kIsOfWindows", true)
        .code(fmt::format("  using Windows = WindowsOf{};\n", name));
  if (depth.exists()) {
    prelude.fixed_bool("kIsOfVolumes", true)
        .fixed_index("kDepth", depth.extent)
        .fixed_index("kGridD", depth.grid())
        .fixed_index("kKernelD", depth.taps)
        .fixed_index("kStepD", depth.step)
        .fixed_index("kDilationD", depth.dilation)
        .fixed_index("kPadFront", depth.before)
        .variable_index("kStrideD", depth.stride);
  }
  const std::pair<std::string_view, int64_t> of_images[] = {{"kHeight", extents.h},
                                                            {"kWidth", extents.w},
                                                            {"kGridH", grid().h},
                                                            {"kGridW", grid().w},
                                                            {"kTaps", taps()},
                                                            {"kKernelW", window.kernel.w},
                                                            {"kStepH", window.stride.h},
                                                            {"kStepW", window.stride.w},
                                                            {"kDilationH", window.dilation.h},
                                                            {"kDilationW", window.dilation.w},
                                                            {"kPadTop", window.pad.top},
                                                            {"kPadLeft", window.pad.left},
                                                            {"kStrideH", strides.h},
                                                            {"kStrideW", strides.w}};
  for (const auto& [constant, value] : of_images)
    is_of_images ? prelude.variable_index(constant, value) : prelude.fixed_index(constant, value);
  prelude.variable_index("kRows", rows())
      .variable_index("kChannels", extents.c)
      .fixed_bool("kIsOfImages", is_of_images)
      .fixed_bool("kHasOneImage",
                  extents.n == 1 && !prelude.is_generic() && varies != Varies::images)
      .fixed_bool("kOverhangs", any_images || overhangs())
      .fixed_index("kBlock", block)
      .variable_index("kStrideN", strides.n)
      .variable_index("kStrideC", strides.c)
      .fixed_bool("kEvenRows", !any_images && row_stride().has_value())
      .variable_index("kRowStride", row_stride().value_or(0))
      .variable_index("kOrigin", origin)
      .variable_index("kSampleStride", sample_stride)
      .variable_index("kGroupStride", group_stride)
      .variable_index("kGroupChannels", group_channels)
      .fixed_int("kAccess", access)
      .close_struct();
}

std::vector<std::string_view> View::varying_members() const {
  std::vector<std::string_view> names;
  if (varies == Varies::nothing) return names;
  const bool by_width = varies == Varies::width;
  const std::pair<std::string_view, bool> members[] = {
      {"kRows", true},
      {"kWidth", by_width},
      {"kGridW", by_width},
      {"kStrideH", by_width && strides.h != 0},
      {"kStrideD", by_width && depth.stride != 0},
      {"kStrideN", by_width && strides.n != 0},
      {"kStrideC", channel_stride_varies},
      {"kGroupStride", channel_stride_varies && group_stride != 0},
      {"kSampleStride", sample_stride != 0}};
  for (const auto& [name, is_varying] : members) {
    if (is_varying) names.push_back(name);
  }
  return names;
}

}  // namespace shapejit::gpu
