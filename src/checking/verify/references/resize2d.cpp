#include <algorithm>

#include "src/checking/verify/references/images.hpp"

namespace shapejit::verify {
namespace {

/// Where an output is among the inputs. PyTorch rounds each step to f32.
float source_of(int64_t output, int64_t inputs, int64_t outputs, std::optional<double> scale,
                const Resize2d& op) {
  const auto single = [](auto number) { return static_cast<float>(number); };
  const float step = scale ? single(1 / *scale) : single(inputs) / single(outputs);
  if (op.mode == Interpolation::nearest) return std::floor(single(output) * step);
  if (op.mode == Interpolation::nearest_exact) return std::floor((single(output) + 0.5F) * step);
  if (inputs == outputs) return single(output);
  if (op.align_corners)
    return outputs > 1 ? single(output) * (single(inputs - 1) / single(outputs - 1)) : 0;
  return std::max((single(output) + 0.5F) * step - 0.5F, 0.0F);
}

struct Neighbour {
  int64_t at;
  double weight;
};

std::array<Neighbour, 2> neighbours_of(double source, int64_t inputs) {
  const auto before = static_cast<int64_t>(source);
  const double past = source - static_cast<double>(before);
  return {{{std::min(before, inputs - 1), 1 - past}, {std::min(before + 1, inputs - 1), past}}};
}

}  // namespace

template <>
Reference meaning_of(const Resize2d& op) {
  const Shape x = image_shape(op.x, op.layout, op.x_strides);
  const auto compute = [=](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
    Sum sum;
    for (const Neighbour& row :
         neighbours_of(source_of(at[2], op.x.h, op.size.h, op.scale_h, op), op.x.h)) {
      for (const Neighbour& column :
           neighbours_of(source_of(at[3], op.x.w, op.size.w, op.scale_w, op), op.x.w))
        sum.add(row.weight * column.weight *
                in.x().at(image_offset(x, at[0], at[1], row.at, column.at)));
    }
    return op.mode == Interpolation::bilinear ? sum : Sum{sum.value};
  };
  return {.inputs = {x},
          .y = image_shape({op.x.n, op.x.c, op.size.h, op.size.w}, op.layout, op.y_strides),
          .terms_per_output = 16,
          .compute = compute,
          .is_product = false};
}

}  // namespace shapejit::verify
