#include "src/operations/conv/geometry.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace shapejit::conv {
namespace {

Strides strides_from(const std::vector<int64_t>& listed) {
  return {listed[0], listed[1], sizes_of({listed.begin() + 2, listed.end()}, listed.size() - 2, 0)};
}

/// An axis of extent 1 has its dense stride, whatever the view says.
Volumes volumes_of(const Conv& conv, int64_t channels, const Sizes& size,
                   const std::vector<int64_t>& view) {
  Volumes volumes = Volumes::dense(conv.x[0], channels, size, conv.layout == Layout::nhwc);
  if (view.empty()) return volumes;
  const Strides given = strides_from(view);
  if (volumes.n > 1) volumes.strides.n = given.n;
  if (volumes.c > 1) volumes.strides.c = given.c;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    if (size[axis] > 1) volumes.strides.along[axis] = given.along[axis];
  }
  return volumes;
}

std::array<Slide, kAxes> window_of(const Conv& conv, std::size_t rank) {
  const auto half = static_cast<std::ptrdiff_t>(conv.pad.size() == 2 * rank ? rank : 0);
  const Sizes before = sizes_of({conv.pad.begin(), conv.pad.end() - half}, rank, 0);
  const Sizes after = sizes_of({conv.pad.begin() + half, conv.pad.end()}, rank, 0);
  const Sizes taps = sizes_of(conv.kernel, rank, 1);
  const Sizes stride = sizes_of(conv.stride, rank, 1);
  const Sizes dilation = sizes_of(conv.dilation, rank, 1);
  std::array<Slide, kAxes> window;
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    window[axis] = {taps[axis], stride[axis], taps[axis] > 1 ? dilation[axis] : 1, before[axis],
                    after[axis]};
  }
  return window;
}

/// As a batch of volumes, whose n and c are the first two axes of PyTorch's weights.
Volumes weights_of(const Geometry& geometry) {
  const Conv& conv = geometry.conv;
  const bool is_transposed = conv.pass == ConvPass::transposed;
  return Volumes::dense(is_transposed ? conv.x[1] : conv.k,
                        (is_transposed ? conv.k : conv.x[1]) / conv.groups, geometry.kernel(),
                        conv.w_layout == WeightLayout::ohwi);
}

}  // namespace

Sizes sizes_of(const std::vector<int64_t>& field, std::size_t rank, int64_t absent) {
  Sizes sizes{absent, absent, absent};
  for (std::size_t i = 0; i < rank; ++i) sizes[kAxes - rank + i] = field[field.size() > 1 ? i : 0];
  return sizes;
}

Volumes Volumes::dense(int64_t n, int64_t c, const Sizes& size, bool has_channels_last) {
  Volumes volumes{n, c, size, {}};
  // Unsigned, since a problem that is about to be refused may overflow.
  std::uint64_t span = has_channels_last ? c : 1;
  for (std::size_t axis = kAxes; axis-- > 0;)
    volumes.strides.along[axis] = static_cast<int64_t>(std::exchange(span, span * size[axis]));
  volumes.strides.c = static_cast<int64_t>(has_channels_last ? 1 : span);
  volumes.strides.n = static_cast<int64_t>(has_channels_last ? span : span * c);
  return volumes;
}

std::vector<Axis> Volumes::axes(std::size_t rank) const {
  std::vector<Axis> all = {{n, strides.n}, {c, strides.c}};
  for (std::size_t axis = kAxes - rank; axis < kAxes; ++axis)
    all.push_back({size[axis], strides.along[axis]});
  return all;
}

Geometry::Geometry(const Conv& problem, SharedFormula its_formula)
    : conv(problem),
      formula(std::move(its_formula)),
      rank(conv.x.size() - 2),
      window(window_of(conv, rank)) {
  const Sizes given = sizes_of({conv.x.begin() + 2, conv.x.end()}, rank, 1);
  const Sizes extra = sizes_of(conv.output_pad, rank, 0);
  Sizes made{};
  for (std::size_t axis = 0; axis < kAxes; ++axis) {
    const Slide& slide = window[axis];
    const int64_t spare = slide.before + slide.after - slide.reach();
    made[axis] = conv.pass == ConvPass::transposed
                     ? (given[axis] - 1) * slide.stride + extra[axis] - spare
                     : (given[axis] + spare + slide.stride) / slide.stride;
  }
  in = volumes_of(conv, conv.x[1], given, conv.x_strides);
  out = volumes_of(conv, conv.k, made, conv.y_strides);
  if (conv.pass == ConvPass::backward_data) std::swap(in, out);
  for (std::size_t i = 0; formula && i < formula->operands.size(); ++i)
    operands.push_back(strides_from(formula->operands[i].by_axis));

  const Volumes weights = weights_of(*this);
  filters = {
      .filter = weights.strides.n, .channel = weights.strides.c, .taps = weights.strides.along};
  filters.group =
      static_cast<int64_t>(static_cast<std::uint64_t>(weights.n / conv.groups) * weights.strides.n);
  if (scatters()) std::swap(filters.filter, filters.channel);
  for (std::size_t axis = 0; conv.flip && axis < kAxes; ++axis) {
    filters.origin += (window[axis].taps - 1) * filters.taps[axis];
    filters.taps[axis] *= -1;
  }
}

std::vector<Axis> Geometry::weight_axes() const {
  return weights_of(*this).axes(rank);
}

std::string Geometry::weights_name() const {
  std::string name = fmt::format("{} {}x{}x{} groups={} flip={}", to_text(conv.dtype), out.c, in.c,
                                 fmt::join(kernel(), "x"), conv.groups, conv.flip);
  for (std::size_t axis = 0; scatters() && axis < kAxes; ++axis)
    name += fmt::format(" phases={}/{}", window[axis].stride, window[axis].dilation);
  return name;
}

bool Geometry::may_read_output() const {
  return conv.residual ||
         (formula && std::ranges::any_of(formula->operands, &Broadcast::is_like_output));
}

void Geometry::lower_alignment(int64_t elements) {
  const int64_t size = std::min(size_of(conv.dtype), size_of(conv.out_dtype.value_or(conv.dtype)));
  conv.align = std::gcd(conv.align.value(), elements * size);
}

void Geometry::swap_axes(SpatialAxis one, SpatialAxis other) {
  const auto swap = [&](auto& sizes) { std::swap(sizes[one], sizes[other]); };
  swap(window);
  swap(filters.taps);
  for (Volumes* volumes : {&in, &out}) {
    swap(volumes->size);
    swap(volumes->strides.along);
  }
  for (Strides& operand : operands) swap(operand.along);
}

}  // namespace shapejit::conv
