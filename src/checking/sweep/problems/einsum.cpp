#include "src/checking/sweep/problems/tensors.hpp"
#include "src/core/tensors.hpp"

namespace shapejit::sweep {
namespace {

Problem random_einsum(const Target& target, Random& random) {
  std::array<std::string, 3> letters;
  std::array<std::vector<int64_t>, 3> shapes;
  int64_t room = 400'000;
  for (char letter = 'a', end = static_cast<char>(letter + random.between(0, 7)); letter < end;
       ++letter) {
    const int64_t extent = random.between(random.one_in(50) ? 0 : 1,
                                          std::min(room, random.pick<int64_t>({3, 9, 9, 40})));
    room /= std::max<int64_t>(extent, 1);
    // The operands that have it. A few letters are on a diagonal, or are summed in one factor
    // alone.
    const std::string_view owners = random.one_in(8)
                                        ? random.pick({"0", "1", "002", "011"})
                                        : random.pick({"01", "01", "02", "02", "12", "12", "012"});
    if (std::max(letters[0].size(), letters[1].size()) + 2 > kMostTensorAxes) break;
    for (const char owner : owners) {
      std::string& own = letters[owner - '0'];
      const int64_t axis = random.one_in(2) ? std::ssize(own) : random.between(0, std::ssize(own));
      own.insert(own.begin() + axis, letter);
      shapes[owner - '0'].insert(shapes[owner - '0'].begin() + axis, extent);
    }
  }
  Einsum op{.indices = letters[0] + ',' + letters[1] + "->" + letters[2],
            .a = shapes[0],
            .b = shapes[1],
            .a_strides = random_tensor_view(shapes[0], true, random),
            .b_strides = random_tensor_view(shapes[1], true, random),
            .dtype = random.one_in(3) ? DType::f64 : random_type(random, &Type::is_f32_or_half)};
  if (std::ranges::count(shapes[2], 0) == 0)
    op.c_strides = random_tensor_view(shapes[2], false, random);
  if (op.dtype == DType::f32 && target.is_cuda() && random.one_in(3)) op.math = Math::tf32;
  if (random.one_in(10)) op.align = std::max(size_of(op.dtype), random.pick({1, 4, 8, 64}));
  return op;
}

}  // namespace

template <>
Drawer drawer_of<Einsum>() {
  return {random_einsum, 2, 2};
}

}  // namespace shapejit::sweep
