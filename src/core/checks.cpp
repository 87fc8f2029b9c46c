#include "src/core/checks.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>

namespace shapejit {

void check_range(std::string_view field, std::initializer_list<int64_t> values, int64_t least,
                 int64_t most) {
  for (const int64_t value : values) {
    require(value >= least, field, "must be at least {}, got {}", least, value);
    require(value <= most, field, "must be at most {}, got {}", most, value);
  }
}

void check_size(std::string_view field, const std::vector<int64_t>& extents) {
  double elements = 1;
  for (const int64_t extent : extents) elements *= real(std::max<int64_t>(extent, 1));
  require(elements <= real(kMaxElements), field,
          "a tensor of {:.3g} elements is past the limit of 2^48", elements);
}

void check_input_view(std::string_view field, const std::vector<Axis>& axes) {
  double span = 0;
  for (const Axis& axis : axes) {
    if (axis.extent > 1) span += real(axis.extent - 1) * std::abs(real(axis.stride));
  }
  require(span <= real(kMaxElements), field,
          "the view spans {:.3g} elements, past the limit of 2^48", span);
}

void check_output_view(std::string_view field, std::vector<Axis> axes) {
  check_input_view(field, axes);
  if (std::ranges::any_of(axes, [](const Axis& axis) { return axis.extent == 0; })) return;
  std::erase_if(axes, [](const Axis& axis) { return axis.extent == 1; });
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::abs(axis.stride); });
  int64_t span = 1;
  for (const Axis& axis : axes) {
    require(std::abs(axis.stride) >= span, field,
            "the output overlaps itself: a stride of {} must be at least {}", axis.stride, span);
    span += (axis.extent - 1) * std::abs(axis.stride);
  }
}

void check_alignment(std::optional<int64_t> align, DType dtype) {
  if (!align) return;
  check_range("align", {*align}, 1, 4096);
  require(std::has_single_bit(static_cast<std::uint64_t>(*align)), "align",
          "must be a power of two, got {}", *align);
  // A 16-byte element is usually a pair of doubles, aligned like one.
  const int least = std::min(size_of(dtype), 8);
  require(*align >= least, "align", "{} needs at least {} bytes, got {}", to_text(dtype), least,
          *align);
}

void check_quantized(DType in, DType out, int64_t terms, std::string_view terms_field) {
  require<UnsupportedProblem>(is_quantized(out) || out == DType::s32 || out == DType::f32,
                              "out_dtype", "{} gives s8, u8, s32 or f32", to_text(in));
  require<UnsupportedProblem>(terms <= kMostQuantizedTerms, terms_field,
                              "a sum of {} products may overflow s32; the most is {}", terms,
                              kMostQuantizedTerms);
}

void check_arithmetic_types(DType dtype, DType out_dtype, Math math) {
  check_enum("dtype", dtype);
  check_enum("out_dtype", out_dtype);
  check_enum("math", math);
  require(dtype != DType::c128, "dtype", "c128 is for transposes only");
  require(out_dtype != DType::c128, "out_dtype", "c128 is for transposes only");
  require(dtype != DType::s64, "dtype", "s64 is for transposes and indices only");
  require(dtype != DType::e4m3, "dtype", "e4m3 needs scales, which the operation linear takes");
  require(out_dtype != DType::e4m3, "out_dtype", "no product gives e4m3");
  require(type_of(dtype).is_factor(), "dtype", "{} is only an output type; use out_dtype",
          to_text(dtype));
  require(is_quantized(dtype) || type_of(out_dtype).is_float(), "out_dtype",
          "{} needs dtype s8 or u8, not {}", to_text(out_dtype), to_text(dtype));
  require(math == Math::strict || dtype == DType::f32, "math", "tf32 needs dtype=f32, not {}",
          to_text(dtype));
}

}  // namespace shapejit
