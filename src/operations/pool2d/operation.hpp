#pragma once

#include "src/operations/image_operation.hpp"

namespace shapejit {

template <>
struct Operation<Pool2d> : ImageOperation<Pool2d> {
  static constexpr std::string_view kName = "pool2d";
  static constexpr auto kFields = std::tuple_cat(
      std::tuple(required_field("x", &Pool2d::x), field("kind", &Pool2d::kind),
                 field("kernel", &Pool2d::kernel), field("stride", &Pool2d::stride),
                 field("dilation", &Pool2d::dilation), field("pad", &Pool2d::pad),
                 field("ceil", &Pool2d::ceil), field("count_pad", &Pool2d::count_pad),
                 field("size", &Pool2d::size), field("layout", &Pool2d::layout)),
      view_fields<Pool2d>());

  static void validate(const Pool2d& op);
  static Pool2d normalize(Pool2d op);
  static SampledAxes sampled_axes(const Pool2d& op);
  static NestProblem nest(const Pool2d& op, const SharedFormula& formula, int64_t alignment);
};

}  // namespace shapejit
