#include "shapejit/error.hpp"
#include "src/checking/sweep/problems/tensors.hpp"

namespace shapejit::sweep {
namespace {

void choose_windows(Pool2d& op, Random& random) {
  const int64_t most = random.pick({3, 3, 3, 7, 100});
  const Size2d kernel(random.between(1, most), random.between(1, most));
  op.kernel = kernel;
  if (!random.one_in(4))
    op.stride = {random.between(1, 3), random.between(1, random.pick({2, 2, 12}))};
  if (random.one_in(5)) op.dilation = {random.between(1, 3), random.between(1, 5)};
  const auto less_than = [&](int64_t side) { return random.between(0, side - 1); };
  if (random.one_in(2))
    op.pad = {less_than(kernel.h), less_than(kernel.w), less_than(kernel.h), less_than(kernel.w)};
  op.ceil = random.one_in(3);
  op.count_pad = random.one_in(2);
}

Problem random_pool2d(const Target& target, Random& random) {
  for (;;) {
    Pool2d op{.kind = random_value<Reduction>(random)};
    choose_images(op, target, random);
    if (random.one_in(5)) {
      op.size = random.one_in(3) ? Size2d(1) : Size2d(random.between(1, 9), random.between(1, 40));
    } else {
      choose_windows(op, random);
    }
    try {
      return with_random_output_images(op, target, random);
    } catch (const InvalidProblem&) {
      continue;  // Its windows do not suit the image.
    }
  }
}

}  // namespace

template <>
Drawer drawer_of<Pool2d>() {
  return {random_pool2d, 20, 2};
}

}  // namespace shapejit::sweep
