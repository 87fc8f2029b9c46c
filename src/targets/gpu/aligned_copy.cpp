#include "src/targets/gpu/aligned_copy.hpp"

#include <algorithm>
#include <bit>

#include "src/targets/gpu/tensor_maps.hpp"

namespace shapejit::gpu {
namespace {

constexpr int64_t kThreads = 256;
constexpr int64_t kResident = 4;
/// The pieces of a thread.
constexpr int64_t kEach = 2;

/// Its product's a is the operand, and y the copy.
class AlignRowsPlan final : public TemplatePlan {
 public:
  using TemplatePlan::TemplatePlan;

  std::string algorithm() const override { return "align_rows"; }
  std::string parameters() const override { return {}; }

 private:
  bool copies_runs() const {
    return product().a.strides.c == 1 && !product().a.channel_stride_varies;
  }
  int64_t row_pieces() const { return product().y.extents.c / product().y.widest_access(); }
  int64_t pieces() const { return product().parts() * product().a.rows() * row_pieces(); }
  int64_t tile_pieces() const {
    return std::min<int64_t>(std::bit_ceil<uint64_t>(row_pieces()), 8);
  }
  int64_t blocks() const {
    if (copies_runs()) return ceil_div(pieces(), kEach * kThreads);
    return product().parts() * ceil_div(row_pieces(), tile_pieces()) *
           ceil_div(product().a.rows(), kEach * kThreads / tile_pieces());
  }

  std::string_view template_name() const override { return "workspace/align_rows"; }

  cuda::Prelude prelude() const override {
    cuda::Prelude text = product().prelude(1, 0);
    product().a.specialize(text, "A", 1);
    product().y.specialize(text, "Y", 1);
    return text.variable_index("kWork", pieces())
        .fixed_int("kThreads", kThreads)
        .fixed_int("kEach", kEach)
        .fixed_int("kTilePieces", tile_pieces())
        .fixed_int("kBlocksPerSm", kResident);
  }

  cuda::LaunchShape launch_shape(int64_t /*multiprocessors*/) const override {
    const int64_t rows = kEach * kThreads / tile_pieces();
    return {blocks(), kThreads, copies_runs() ? 0 : rows * (tile_pieces() | 1) * 16};
  }

  double memory_bytes() const override {
    return real(16 * pieces()) + workspace_traffic(real(16 * pieces()));
  }

  Demand demand() const override {
    const auto& cost = costs().align_rows;
    const double piece =
        copies_runs() ? cost.run_piece : cost.element * real(product().a.widest_access());
    return {.tiles = blocks(),
            .resident = kResident,
            .start = cost.start,
            .busy = kEach * kThreads * piece,
            .latency = cost.latency,
            .l2_bytes = 0,
            .memory_factor = cost.memory};
  }
};

/// Tensor cores take halves either way round, and so does mma64.
bool may_stay_transposed(const Product& product, const View& view) {
  return !view.is_of_images && view.strides.c != 1 && view.row_stride() == 1 &&
         (view.element_bytes == 2 || product.arithmetic.is_strict_f32());
}

View transposed(View matrix) {
  std::swap(matrix.extents.n, matrix.extents.c);
  std::swap(matrix.strides.n, matrix.strides.c);
  return matrix;
}

bool is_aligned(const Product& product, const View& view, bool is_transposed) {
  if (!product.arithmetic.is_strict_f32() && product.gpu.has_wgmma() &&
      matrix_map(product, view, is_transposed, 1))
    return true;
  return (is_transposed ? view.access_along_rows() : view.access_along_channels()) ==
         view.widest_access();
}

bool is_reread_in_split_lines(const Product& product, const View& view) {
  constexpr double kLeastMultiplications = 2e9;
  constexpr int64_t kLeastUses = 512;
  const int64_t uses = (&view == &product.a ? product.columns() : product.a.rows()) * view.taps();
  const double elements = real(product.parts()) * real(view.rows()) * real(view.extents.c);
  return !product.arithmetic.is_strict_f32() && view.share_of_split_runs(kLineBytes) > 0 &&
         uses >= kLeastUses && elements * real(uses) >= kLeastMultiplications;
}

}  // namespace

std::optional<AlignedCopy> aligned_copy_of(const Product& product, const View& operand) {
  const bool is_transposed = may_stay_transposed(product, operand);
  if (operand.block != 1 || operand.windows || operand.extents.c == 0 ||
      (is_transposed && operand.varies != View::Varies::nothing))
    return std::nullopt;
  const bool is_unaligned = !is_aligned(product, operand, is_transposed);
  const bool may_pay = is_unaligned || is_reread_in_split_lines(product, operand);
  // Strict f32 has no TMA to gain, so a copy of either operand alone may be enough.
  const bool is_needed = is_unaligned && !product.arithmetic.is_strict_f32();
  View source = is_transposed ? transposed(operand) : operand;
  source.window = {1, 1, 1, 0};
  source.depth = {source.depth.extent, source.depth.stride};
  const auto [n, channels, h, w] = source.extents;
  const int64_t samples = source.sample_stride != 0 ? product.samples : 1;
  const int64_t padded = round_up(channels, source.widest_access());
  // Rows start with a line of L2, unless they are short, and end with a whole sector.
  const bool is_long = product.groups == 1 && padded * source.element_bytes > kLineBytes / 2;
  const int64_t written = is_long ? round_up(channels, 2 * source.widest_access()) : padded;
  const int64_t pitch =
      is_long ? round_up(padded, product.arithmetic.step_depth()) : product.groups * padded;
  if (real(samples) * real(source.rows()) * real(pitch * source.element_bytes) > real(kMaxExtent))
    return std::nullopt;

  const int64_t volume = source.depth.extent * h * w * pitch;
  View copy({n, written, h, w}, {volume, 1, w * pitch, pitch}, product.arithmetic.in, 16);
  copy.is_of_images = source.is_of_images;
  copy.is_in_workspace = true;
  copy.varies = source.varies;
  if (copy.varies == View::Varies::images) copy.strides.n = volume;
  copy.depth = {source.depth.extent, source.depth.extent > 1 ? h * w * pitch : 0};
  if (copy.varies == View::Varies::width) copy.strides.w = pitch;
  if (product.groups > 1) copy.group_stride = padded;
  if (source.sample_stride != 0) copy.sample_stride = source.rows() * pitch;
  const Product copying{.gpu = product.gpu,
                        .device = product.device,
                        .arithmetic = product.arithmetic.without_epilogue(),
                        .a = source,
                        .b = source,
                        .y = copy,
                        .samples = samples,
                        .groups = product.groups,
                        .extents = product.extents};
  copy.extents.c = padded;
  copy.window = operand.window;
  const int64_t slice = copy.depth.stride;
  copy.depth = operand.depth;
  copy.depth.stride = slice;
  return AlignedCopy{std::make_shared<AlignRowsPlan>(std::make_shared<const Product>(copying)),
                     is_transposed ? transposed(copy) : copy,
                     samples * source.rows() * pitch * source.element_bytes, may_pay, is_needed};
}

}  // namespace shapejit::gpu
