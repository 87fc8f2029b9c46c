#include "src/targets/cpu/nest/tabulation.hpp"

#include "src/targets/cpu/model.hpp"

namespace shapejit::cpu {
namespace {

/// Fewer hide behind the loads and stores.
constexpr int kLeastOperations = 4;
/// Each thread computes all the values.
constexpr double kLeastUsesOfAValue = 32;

double elements_of(const Nest& nest, int view) {
  return nest.bytes_of(view) / size_of(nest.types[view]);
}

bool is_small_and_dense(const Nest& nest, int view) {
  double span = 1;
  for (const Loop& loop : nest.loops) {
    if (loop.strides[view] < 0) return false;
    span += real(loop.extent - 1) * real(loop.strides[view]);
  }
  return span == elements_of(nest, view) && span * x86::kFloatBytes <= real(l2_bytes() / 4) &&
         span * kLeastUsesOfAValue <= elements_of(nest, kViewOfY);
}

}  // namespace

std::vector<Tabulation> Tabulation::take_from(expression::Program& formula, Nest& nest) {
  std::vector<Tabulation> all;
  for (int view = kFirstOperandView; view < nest.views(); ++view) {
    if (!is_small_and_dense(nest, view)) continue;
    const auto split = formula.split_at(1 + view - kFirstOperandView);
    if (!split || split->first.operations() < kLeastOperations) continue;
    all.push_back(
        {view, nest.types[view], static_cast<int64_t>(elements_of(nest, view)), split->first});
    formula = split->second;
    nest.types[view] = DType::f32;
  }
  return all;
}

std::size_t Tabulation::emit(x86::Assembler& a) const {
  const Nest nest{Nest::Kind::copy, {{elements, {1, 1}}}, {dtype, DType::f32}};
  return x86::emit_map(a, {.nest = nest, .formula = &function});
}

}  // namespace shapejit::cpu
