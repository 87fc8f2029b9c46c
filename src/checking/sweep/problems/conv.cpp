#include <algorithm>

#include "jit/arithmetic.hpp"
#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

void choose_channels(Conv& conv, Random& random) {
  const auto channels = [&] {
    return random.one_in(2) ? random.between(1, 24)
                            : random.pick<int64_t>({1, 3, 8, 16, 32, 64, 72, 128, 136});
  };
  conv.x = {random.pick<int64_t>({1, 1, 2, 3, 7}), channels()};
  conv.k = channels();
  if (!random.one_in(3)) return;
  conv.groups = random.pick<int64_t>({2, 3, 8, 16, random.between(2, 40)});
  const auto inputs = random.pick<int64_t>({1, 1, 1, 2, 4, 8, conv.groups > 3 ? 5 : 64});
  conv.x[1] = conv.groups * inputs;
  conv.k = conv.groups * (random.one_in(3) ? random.between(1, 9) : inputs);
}

/// One axis may be long, or have a long window, or a large stride.
void add_axis(Conv& conv, int64_t rank, std::vector<int64_t>& after, Random& random) {
  const bool is_transposed = conv.pass == ConvPass::transposed;
  const bool is_extreme = random.one_in(8 * rank);
  const int64_t taps = is_extreme ? random.between(1, rank == 1 ? 200 : 40)
                                  : random.pick<int64_t>({1, 2, 3, 3, 4, random.between(1, 7)});
  const int64_t stride = is_extreme ? random.pick<int64_t>({1, 1, 8, random.between(1, 40)})
                                    : random.pick<int64_t>({1, 1, 2, 2, random.between(1, 4)});
  const int64_t dilation = random.one_in(5) ? random.between(1, 4) : 1;
  const int64_t reach = (taps - 1) * dilation + 1;
  const auto before = random.pick<int64_t>({0, taps / 2, random.between(0, reach + 1)});
  after.push_back(random.one_in(3) ? random.between(0, reach + 1) : before);
  conv.kernel.push_back(taps);
  conv.stride.push_back(stride);
  conv.dilation.push_back(dilation);
  conv.pad.push_back(before);
  conv.output_pad.push_back(is_transposed && random.one_in(3) ? random.between(0, stride + 1) : 0);
  const int64_t spare = before + after.back() - reach;
  const int64_t room = rank == 1 ? random.pick({10, 100, 700}) : rank == 2 ? 20 : 9;
  conv.x.push_back(is_transposed ? 1 + ceil_div(std::max<int64_t>(spare + 1, 0), stride) +
                                       random.between(0, room / stride)
                                 : std::max<int64_t>(-spare, 1) + random.between(0, room));
}

void make_winograd(Conv& conv, Random& random) {
  conv.algo = random.pick({ConvAlgo::winograd2, ConvAlgo::winograd4, ConvAlgo::winograd6});
  conv.kernel = {3};
  conv.stride = conv.dilation = conv.pad = {1};
  conv.output_pad = {0};
}

}  // namespace

Problem random_conv(const Target& target, Random& random) {
  Conv conv{.pass = random_value<ConvPass>(random),
            .stride = {},
            .dilation = {},
            .pad = {},
            .output_pad = {}};
  const int64_t rank = conv.pass == ConvPass::forward ? random.pick({1, 3}) : random.between(1, 3);
  choose_channels(conv, random);
  std::vector<int64_t> after;
  for (int64_t axis = 0; axis < rank; ++axis) add_axis(conv, rank, after, random);
  conv.pad.insert(conv.pad.end(), after.begin(), after.end());
  conv.flip = random.one_in(4);
  conv.layout = random.one_in(3) ? Layout::nchw : Layout::nhwc;
  conv.w_layout = random.pick({WeightLayout::oihw, WeightLayout::ohwi});
  conv.per_sample = random.one_in(16);
  target.is_cuda() ? choose_gpu_floats(conv, random) : choose_cpu_options(conv, random);
  const bool has_epilogue = conv.pass != ConvPass::backward_weights;
  if (has_epilogue) choose_epilogue(conv, random);
  if (conv.pass <= ConvPass::transposed && random.one_in(8))
    conv.x_slope = random.pick({0.0, 0.1, -2.0});
  if (random.one_in(12)) conv.algo = ConvAlgo::direct;
  if (!target.is_cuda() && has_epilogue && rank > 1 && random.one_in(12))
    make_winograd(conv, random);
  if (random.one_in(100)) conv.x[0] = 0;

  std::vector<int64_t> y;
  for (const OperandInfo& operand : Problem(conv).operands()) {
    if (operand.name.ends_with('y')) y = operand.shape;
  }
  if (conv.x[0] > 0 && random.one_in(2)) {
    conv.x_strides = random_tensor_view(conv.x, conv.pass != ConvPass::backward_data, random);
    conv.y_strides = random_tensor_view(y, conv.pass >= ConvPass::backward_data, random);
  }
  return has_epilogue ? sometimes_with_expression(conv, target, random) : conv;
}

template <>
Drawer drawer_of<Conv>() {
  return {random_conv, 120, 12};
}

}  // namespace shapejit::sweep
