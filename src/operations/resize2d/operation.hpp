#pragma once

#include "src/operations/image_operation.hpp"

namespace shapejit {

template <>
struct Operation<Resize2d> : ImageOperation<Resize2d> {
  static constexpr std::string_view kName = "resize2d";
  static constexpr auto kFields = std::tuple_cat(
      std::tuple(required_field("x", &Resize2d::x), required_field("size", &Resize2d::size),
                 field("mode", &Resize2d::mode), field("align_corners", &Resize2d::align_corners),
                 field("scale_h", &Resize2d::scale_h), field("scale_w", &Resize2d::scale_w),
                 field("layout", &Resize2d::layout)),
      view_fields<Resize2d>());

  static void validate(const Resize2d& op);
  static Resize2d normalize(Resize2d op);
  static SampledAxes sampled_axes(const Resize2d& op);
  static NestProblem nest(const Resize2d& op, const SharedFormula& formula, int64_t alignment);
};

}  // namespace shapejit
