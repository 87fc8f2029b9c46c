#include "src/checking/verify/references/tensors.hpp"

namespace shapejit::verify {

template <>
Reference meaning_of(const Einsum& op) {
  const std::size_t comma = op.indices.find(',');
  const std::size_t arrow = op.indices.find("->");
  const std::string of_a = op.indices.substr(0, comma);
  const std::string of_b = op.indices.substr(comma + 1, arrow - comma - 1);
  const std::string of_c = op.indices.substr(arrow + 2);
  const Shape a = view_shape(op.a, op.a_strides);
  const Shape b = view_shape(op.b, op.b_strides);
  std::string summed;
  for (const char letter : of_a + of_b) {
    if ((of_c + summed).find(letter) == std::string::npos) summed += letter;
  }
  // Some letters as the axes of a factor.
  const auto along = [&](const std::string& letters, const std::string& own, const Shape& factor) {
    Shape shape;
    for (const char letter : letters) {
      const std::size_t in_a = of_a.find(letter);
      shape.extents.push_back(in_a != std::string::npos ? op.a[in_a] : op.b[of_b.find(letter)]);
      shape.strides.push_back(0);
      for (std::size_t axis = 0; axis < own.size(); ++axis)
        shape.strides.back() += own[axis] == letter ? factor.strides[axis] : 0;
    }
    return shape;
  };
  const auto offsets_of = [](const Shape& terms) {
    std::vector<int64_t> offsets(terms.count());
    terms.for_each(1, [&](const Coordinates& /*at*/, int64_t offset, int64_t index) {
      offsets[index] = offset;
    });
    return offsets;
  };
  const Shape kept_in_a = along(of_c, of_a, a);
  const std::vector<int64_t> terms_in_a = offsets_of(along(summed, of_a, a));
  return {
      .inputs = {a, b},
      .y = view_shape(kept_in_a.extents, op.c_strides),
      .terms_per_output = std::max<int64_t>(std::ssize(terms_in_a), 1),
      .compute =
          [=, kept_in_b = along(of_c, of_b, b), terms_in_b = offsets_of(along(summed, of_b, b))](
              const Inputs& in, const Coordinates& at, int64_t /*offset*/) {
            const int64_t in_a = offset_in(kept_in_a, at);
            const int64_t in_b = offset_in(kept_in_b, at);
            Sum sum;
            for (std::size_t i = 0; i < terms_in_a.size(); ++i)
              sum.add(in.x().at(in_a + terms_in_a[i]) * in.w().at(in_b + terms_in_b[i]));
            return sum;
          },
      .channel_axis = 0};
}

}  // namespace shapejit::verify
