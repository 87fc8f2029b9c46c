#include "bench/convolution.hpp"

#include <array>

namespace shapejit::bench {
namespace {

using Numbers = Convolution::Numbers;

template <class Op>
Convolution with_fields_of(const Op& op, ConvPass pass, const Problem& problem,
                           const std::array<Numbers, 5>& window) {
  const std::vector<OperandInfo> table = problem.operands();
  return {pass,      table[0],  table[1], table[2], window[0],   window[1], window[2], window[3],
          window[4], op.groups, op.flip,  op.bias,  op.residual, op.act,    op.math};
}

}  // namespace

std::optional<Convolution> Convolution::of(const Problem& problem) {
  if (const auto* conv = problem.as<Conv2d>(); conv != nullptr && !conv->per_sample) {
    const Padding& pad = conv->pad;
    return with_fields_of(*conv, ConvPass::forward, problem,
                          {{{conv->stride.h, conv->stride.w},
                            {conv->dilation.h, conv->dilation.w},
                            {pad.top, pad.left},
                            {pad.bottom, pad.right},
                            {0, 0}}});
  }
  const auto* conv = problem.as<Conv>();
  if (conv == nullptr || conv->per_sample || conv->x_slope != 1) return std::nullopt;
  const std::size_t rank = conv->x.size() - 2;
  const auto each = [&](const Numbers& field, std::size_t skipped = 0) {
    Numbers numbers(rank);
    for (std::size_t i = 0; i < rank; ++i) numbers[i] = field[(skipped + i) % field.size()];
    return numbers;
  };
  return with_fields_of(*conv, conv->pass, problem,
                        {each(conv->stride), each(conv->dilation), each(conv->pad),
                         each(conv->pad, rank), each(conv->output_pad)});
}

}  // namespace shapejit::bench
