// A Conv2d or a Conv, in the terms that cuDNN and oneDNN have in common.
#pragma once

#include <optional>
#include <vector>

#include "shapejit/problem.hpp"

namespace shapejit::bench {

struct Convolution {
  using Numbers = std::vector<std::int64_t>;

  /// Empty if the problem is no convolution, or has options that the peers lack.
  static std::optional<Convolution> of(const Problem& problem);

  std::size_t rank() const { return stride.size(); }

  ConvPass pass;
  /// As a call takes them, whatever the pass.
  OperandInfo first, second, result;
  Numbers stride, dilation, before, after, output_pad;
  std::int64_t groups;
  bool flip, bias, residual;
  Activation act;
  Math math;
};

}  // namespace shapejit::bench
