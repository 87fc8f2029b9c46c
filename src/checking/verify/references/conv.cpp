#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {
namespace {

using Numbers = std::vector<int64_t>;

Shape shape_in(bool has_channels_last, const Numbers& extents, const Numbers& view = {}) {
  if (!view.empty() || !has_channels_last) return view_shape(extents, view);
  Numbers stored = extents;
  std::rotate(stored.begin() + 1, stored.begin() + 2, stored.end());
  Numbers strides = Shape::dense(stored).strides;
  std::rotate(strides.begin() + 1, strides.end() - 1, strides.end());
  return {extents, strides};
}

/// To the nearest value of the type, and to even.
double rounded_to(DType dtype, float value) {
  const Type& type = type_of(dtype);
  const int least = 1 - type.exponent_bias();
  const int unit = std::max(value != 0 ? std::ilogb(value) : least, least) - type.fraction_bits();
  return std::ldexp(std::nearbyint(std::ldexp(double{value}, -unit)), unit);
}

/// Every pass has the same products. Each joins a weight, a pixel of the side that has the
/// padding, which is the wide one, and a pixel of the narrow side.
class Layer {
 public:
  explicit Layer(const Conv& conv) : op_(conv), rank_(conv.x.size() - 2) {
    const bool is_transposed = op_.pass == ConvPass::transposed;
    Numbers made = {op_.x[0], op_.k};
    Numbers filters = is_transposed ? Numbers{op_.x[1], op_.k / op_.groups}
                                    : Numbers{op_.k, op_.x[1] / op_.groups};
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      const int64_t pads =
          of(op_.pad, axis) + of(op_.pad, op_.pad.size() > rank_ ? rank_ + axis : axis);
      const int64_t reach = of(op_.dilation, axis) * (of(op_.kernel, axis) - 1) + 1;
      const int64_t given = op_.x[2 + axis];
      made.push_back(is_transposed ? (given - 1) * of(op_.stride, axis) + reach - pads +
                                         of(op_.output_pad, axis)
                                   : (given + pads - reach) / of(op_.stride, axis) + 1);
      filters.push_back(of(op_.kernel, axis));
      taps_ *= filters.back();
    }
    const Shape x = shape_in(op_.layout == Layout::nhwc, op_.x, op_.x_strides);
    const Shape y = shape_in(op_.layout == Layout::nhwc, made, op_.y_strides);
    wide = is_transposed ? y : x;
    narrow = is_transposed ? x : y;
    filters_ = shape_in(op_.w_layout == WeightLayout::ohwi, filters);
    weights = filters_;
    if (!op_.per_sample) return;
    weights.extents.insert(weights.extents.begin(), op_.x[0]);
    weights.strides.insert(weights.strides.begin(), filters_.count());
  }

  int64_t wide_group() const { return filters_.extents[1]; }
  int64_t narrow_group() const { return filters_.extents[0] / op_.groups; }
  int64_t taps() const { return taps_; }

  /// One value of either side, from the other side and the weights.
  Sum convolve(const Inputs& in, const Coordinates& at, bool makes_narrow) const {
    const int64_t made = makes_narrow ? narrow_group() : wide_group();
    const int64_t read = makes_narrow ? wide_group() : narrow_group();
    const int64_t group = at[1] / made;
    const Shape& source = makes_narrow ? wide : narrow;
    const Term first{offset_in(source, {at[0], group * read}),
                     offset_in(filters_, {makes_narrow ? at[1] : group * read,
                                          makes_narrow ? 0 : at[1] % made}) +
                         (op_.per_sample ? at[0] * filters_.count() : 0)};
    const auto term_at = [&](std::size_t axis, int64_t tap) {
      const int64_t place = at[2 + axis] - shift_of(tap, axis);
      const int64_t stride = of(op_.stride, axis);
      const int64_t pixel = makes_narrow          ? wide_pixel(at[2 + axis], tap, axis)
                            : place % stride == 0 ? place / stride
                                                  : -1;
      return Term{pixel * source.strides[2 + axis], tap * filters_.strides[2 + axis],
                  pixel >= 0 && pixel < source.extents[2 + axis]};
    };
    const Tensor& x = in.x();
    const Tensor& w = in.w();
    const int64_t weight_stride = filters_.strides[makes_narrow ? 1 : 0];
    Sum sum;
    for_each_term(filters_, first, term_at, [&](const Term& term) {
      for (int64_t c = 0; c < read; ++c) {
        const double weight = w.at(term.second + c * weight_stride);
        sum.filter_norm += weight * weight;
        if (term.exists) sum.add(weight * activated(x.at(term.first + c * source.strides[1])));
      }
    });
    sum.filter_norm = std::sqrt(sum.filter_norm);
    return sum;
  }

  Sum gradient_of_weight(const Inputs& in, Coordinates weight) const {
    const int64_t first = op_.per_sample ? weight[0] : 0;
    if (op_.per_sample) std::ranges::rotate(weight, weight.begin() + 1);
    const int64_t channel = weight[0] / narrow_group() * wide_group() + weight[1];
    const auto term_at = [&](std::size_t axis, int64_t index) {
      const int64_t pixel = wide_pixel(index, weight[2 + axis], axis);
      return Term{pixel * wide.strides[2 + axis], index * narrow.strides[2 + axis],
                  pixel >= 0 && pixel < wide.extents[2 + axis]};
    };
    const Tensor& x = in.x();
    const Tensor& dy = in.w();
    Sum sum;
    for (int64_t n = first; n < (op_.per_sample ? first + 1 : op_.x[0]); ++n) {
      for_each_term(narrow, {offset_in(wide, {n, channel}), offset_in(narrow, {n, weight[0]})},
                    term_at, [&](const Term& term) {
                      if (term.exists) sum.add(x.at(term.first) * dy.at(term.second));
                    });
    }
    return sum;
  }

  int64_t narrow_pixels() const {
    return std::reduce(narrow.extents.begin() + 2, narrow.extents.end(), int64_t{1},
                       std::multiplies());
  }

  Shape wide, narrow, weights;

 private:
  static int64_t of(const Numbers& field, std::size_t axis) {
    return field[field.size() > 1 ? axis : 0];
  }

  /// The offsets of its two factors. One that reads the padding does not exist.
  struct Term {
    int64_t first, second;
    bool exists = true;
  };

  /// One for each place along the shape's spatial axes, to which each axis adds its part.
  template <class TermAt, class Visit>
  void for_each_term(const Shape& shape, const Term& outer, const TermAt& term_at,
                     const Visit& visit, std::size_t axis = 0) const {
    for (int64_t index = 0; index < shape.extents[2 + axis]; ++index) {
      const Term own = term_at(axis, index);
      const Term term{outer.first + own.first, outer.second + own.second,
                      outer.exists && own.exists};
      axis + 1 < rank_ ? for_each_term(shape, term, term_at, visit, axis + 1) : visit(term);
    }
  }

  /// From a window's place, counted without its padding, to this tap.
  int64_t shift_of(int64_t tap, std::size_t axis) const {
    const int64_t index = op_.flip ? of(op_.kernel, axis) - 1 - tap : tap;
    return index * of(op_.dilation, axis) - of(op_.pad, axis);
  }
  int64_t wide_pixel(int64_t narrow_pixel, int64_t tap, std::size_t axis) const {
    return narrow_pixel * of(op_.stride, axis) + shift_of(tap, axis);
  }

  double activated(double x) const {
    if (x >= 0 || op_.x_slope == 1) return x;
    return rounded_to(op_.dtype, static_cast<float>(x) * static_cast<float>(op_.x_slope));
  }

  Conv op_;
  std::size_t rank_;
  Shape filters_;
  int64_t taps_ = 1;
};

}  // namespace

template <>
Reference meaning_of(const Conv& op) {
  const Layer layer(op);
  if (op.pass == ConvPass::backward_weights) {
    return {.inputs = {layer.wide, layer.narrow},
            .y = layer.weights,
            .terms_per_output =
                std::max<int64_t>(op.per_sample ? 1 : op.x[0], 1) * layer.narrow_pixels(),
            .compute = [=](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
              return layer.gradient_of_weight(in, at);
            }};
  }
  const bool is_forward = op.pass == ConvPass::forward;
  return {
      .inputs = {is_forward ? layer.wide : layer.narrow, layer.weights},
      .y = is_forward ? layer.narrow : layer.wide,
      .terms_per_output = layer.taps() * (is_forward ? layer.wide_group() : layer.narrow_group()),
      .compute = [=](const Inputs& in, const Coordinates& at,
                     int64_t /*offset*/) { return layer.convolve(in, at, is_forward); },
      .channel_axis = 1};
}

}  // namespace shapejit::verify
