#pragma once

#include <algorithm>
#include <vector>

namespace shapejit::verify {

inline double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

}  // namespace shapejit::verify
