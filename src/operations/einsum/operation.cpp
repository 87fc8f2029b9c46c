#include "src/operations/einsum/operation.hpp"

#include <map>

#include "src/operations/einsum/contraction.hpp"

namespace shapejit {
namespace einsum {
namespace {

std::array<std::string, 3> letters_in(const std::string& indices) {
  const std::vector<std::string_view> parts = split(indices, ",->");
  const auto is_word = [](std::string_view part) {
    return std::ranges::all_of(part, [](char letter) { return letter >= 'a' && letter <= 'z'; });
  };
  require(parts.size() == 4 && std::ranges::all_of(parts, is_word) &&
              indices == fmt::format("{},{}->{}", parts[0], parts[1], parts[3]),
          "indices", "expected letters from a to z, as in ij,jk->ik, got {}", in_quotes(indices));
  for (const std::string_view part : parts) {
    require(part.size() <= kMostTensorAxes, "indices", "{} has more than {} axes", in_quotes(part),
            kMostTensorAxes);
  }
  return {std::string(parts[0]), std::string(parts[1]), std::string(parts[3])};
}

}  // namespace

Contraction::Contraction(Einsum problem)
    : op(std::move(problem)), letters(letters_in(op.indices)), shapes{op.a, op.b} {
  std::map<char, int64_t> extents;
  for (const auto& [factor, field] : {std::pair(kA, "a"), std::pair(kB, "b")}) {
    require(shapes[factor].size() == letters[factor].size(), field,
            "has {} axes, and the indices give it {}", shapes[factor].size(),
            letters[factor].size());
    for (std::size_t axis = 0; const char letter : letters[factor]) {
      const int64_t extent = shapes[factor][axis++];
      check_range(field, {extent}, 0);
      const int64_t earlier = extents.emplace(letter, extent).first->second;
      require(extent == earlier, field, "{} is {} here, and {} before", letter, extent, earlier);
    }
    check_size(field, shapes[factor]);
  }
  for (const char letter : letters[kC]) {
    require(extents.contains(letter), "indices", "{} is in the result, and in neither factor",
            letter);
    require(std::ranges::count(letters[kC], letter) == 1, "indices", "the result has {} twice",
            letter);
    shapes[kC].push_back(extents[letter]);
  }
  check_size("indices", shapes[kC]);
  axes = {view_axes("a_strides", op.a, op.a_strides), view_axes("b_strides", op.b, op.b_strides),
          view_axes("c_strides", shapes[kC], op.c_strides)};
}

}  // namespace einsum

using einsum::Contraction, einsum::kA, einsum::kB, einsum::kC;

void Operation<Einsum>::validate(const Einsum& op) {
  check_arithmetic_types(op.dtype, op.dtype, op.math);
  require(type_of(op.dtype).is_float(), "dtype", "expected a float, got {}", to_text(op.dtype));
  check_alignment(op.align, op.dtype);
  const Contraction contraction(op);
  check_input_view("a_strides", contraction.axes[kA]);
  check_input_view("b_strides", contraction.axes[kB]);
  check_output_view("c_strides", contraction.axes[kC]);
}

Einsum Operation<Einsum>::normalize(Einsum op) {
  normalize_view(op.a, op.a_strides);
  normalize_view(op.b, op.b_strides);
  normalize_view(Contraction(op).shapes[kC], op.c_strides);
  // The letters are those of the alphabet, in the order that they first appear.
  std::map<char, char> renamed = {{',', ','}, {'-', '-'}, {'>', '>'}};
  for (char next = 'a'; char& letter : op.indices) {
    if (!renamed.contains(letter)) renamed[letter] = next++;
    letter = renamed[letter];
  }
  return op;
}

OperandTable Operation<Einsum>::operands(const Einsum& op) {
  const auto axes = Contraction(op).axes;
  return {input("a", op.dtype, axes[kA]), input("b", op.dtype, axes[kB]),
          output("c", op.dtype, axes[kC])};
}

Plans Operation<Einsum>::plan(const Einsum& op, const SharedFormula& /*formula*/,
                              const Machine& machine) {
  return plan_contraction(Contraction(op), machine);
}

}  // namespace shapejit
