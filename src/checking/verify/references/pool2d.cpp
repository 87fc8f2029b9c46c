#include "src/checking/verify/references/images.hpp"
#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {
namespace {

struct Side {
  int64_t inputs, kernel, stride, dilation, before, after;
  std::optional<int64_t> adapted_to;
};

int64_t outputs_of(const Side& side, bool rounds_up) {
  if (side.adapted_to) return *side.adapted_to;
  const double steps = static_cast<double>(side.inputs + side.before + side.after -
                                           side.dilation * (side.kernel - 1) - 1) /
                       static_cast<double>(side.stride);
  const auto count = static_cast<int64_t>(rounds_up ? std::ceil(steps) : std::floor(steps)) + 1;
  return (count - 1) * side.stride >= side.inputs + side.before ? count - 1 : count;
}

struct Window {
  std::vector<int64_t> inside;
  int64_t padded = 0;
};

Window window_of(const Side& side, int64_t output) {
  Window window;
  if (side.adapted_to) {
    for (int64_t at = output * side.inputs / *side.adapted_to;
         at * *side.adapted_to < (output + 1) * side.inputs; ++at)
      window.inside.push_back(at);
    return window;
  }
  for (int64_t tap = 0; tap < side.kernel; ++tap) {
    const int64_t at = output * side.stride - side.before + tap * side.dilation;
    if (at >= 0 && at < side.inputs) {
      window.inside.push_back(at);
    } else if (at < side.inputs + side.after) {
      ++window.padded;
    }
  }
  return window;
}

}  // namespace

template <>
Reference meaning_of(const Pool2d& op) {
  const Size2d kernel = op.kernel.value_or(1);
  const Size2d stride = op.stride.value_or(kernel);
  Side down{op.x.h, kernel.h, stride.h, op.dilation.h, op.pad.top, op.pad.bottom, {}};
  Side across{op.x.w, kernel.w, stride.w, op.dilation.w, op.pad.left, op.pad.right, {}};
  if (op.size) {
    down.adapted_to = op.size->h;
    across.adapted_to = op.size->w;
  }
  const Shape x = image_shape(op.x, op.layout, op.x_strides);
  const auto compute = [=](const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
    const Window rows = window_of(down, at[2]);
    const Window columns = window_of(across, at[3]);
    std::vector<double> terms;
    for (const int64_t h : rows.inside) {
      for (const int64_t w : columns.inside)
        terms.push_back(in.x().at(image_offset(x, at[0], at[1], h, w)));
    }
    const auto counted = [&](const Window& window) {
      return static_cast<double>(std::ssize(window.inside) + (op.count_pad ? window.padded : 0));
    };
    return reduced(terms, op.kind, counted(rows) * counted(columns));
  };
  const Nchw y{op.x.n, op.x.c, outputs_of(down, op.ceil), outputs_of(across, op.ceil)};
  return {.inputs = {x},
          .y = image_shape(y, op.layout, op.y_strides),
          .terms_per_output = 32 + std::ssize(window_of(down, y.h / 2).inside) *
                                       std::ssize(window_of(across, y.w / 2).inside),
          .compute = compute,
          .is_product = false};
}

}  // namespace shapejit::verify
