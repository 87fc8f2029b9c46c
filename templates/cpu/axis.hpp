#pragma once

#include <cstdint>

namespace shapejit {

/// A loop of a copy from x to y. Strides count elements.
struct MovedAxis {
  std::int64_t extent = 1, x_stride = 0, y_stride = 0;
};

}  // namespace shapejit
