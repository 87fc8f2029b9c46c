#pragma once

#include <string>

#include "src/tensor_core/tiling.hpp"

namespace shapejit::tensor_core {

struct Estimate {
  double seconds;
  int64_t blocks;
  int64_t resident_blocks;
  const char* limit;  ///< What the time mostly goes to.

  std::string reason() const;
};

Estimate estimate(const Product& product, const Tiling& tiling, const Gpu& gpu);

}  // namespace shapejit::tensor_core
