#include "src/operations/conv/calls.hpp"

#include <algorithm>

#include "src/core/restated_plan.hpp"

namespace shapejit::conv {
namespace {

/// As for packed weights.
constexpr int64_t kAlignment = 256;

}  // namespace

Call moved(Call call, const Geometry& geometry, int64_t n, const Sizes& input,
           const Sizes& output) {
  const Conv& conv = geometry.conv;
  const auto offset = [&](const Strides& strides, const Sizes& pixel) {
    return n * strides.n + strides.offset(pixel);
  };
  advance(call, Call::kInputs + kFirstFactor, offset(geometry.in.strides, input), conv.dtype);
  for (const std::size_t slot : {Call::kOutputs, Call::kResidual})
    advance(call, slot, offset(geometry.out.strides, output), conv.out_dtype.value_or(conv.dtype));
  for (std::size_t i = 0; i < geometry.operands.size(); ++i) {
    advance(call, Call::kFormulaOperands + i, offset(geometry.operands[i], output),
            geometry.formula->operands[i].dtype);
  }
  return call;
}

SharedFormula formula_of_sublayer(const Geometry& geometry, const Sizes& step,
                                  bool slices_are_images) {
  if (!geometry.formula) return nullptr;
  Formula own = *geometry.formula;
  for (std::size_t i = 0; i < own.operands.size(); ++i) {
    Strides strides = geometry.operands[i];
    for (std::size_t axis = 0; axis < kAxes; ++axis)
      strides.along[axis] *= step[axis] < geometry.out.size[axis] ? step[axis] : 0;
    if (slices_are_images) strides.n = std::exchange(strides.along[kDepth], 0);
    own.operands[i].strides = strides.of_images();
    own.operands[i].depth_stride = strides.along[kDepth];
  }
  return std::make_shared<const Formula>(std::move(own));
}

Footprint Room::Needs::whole() const {
  Footprint all = inner;
  if (bytes > 0)
    (is_cuda ? all.scratch_bytes : all.common_bytes) += round_up(bytes, kAlignment) + kAlignment;
  return all;
}

Room::Room(const Call& given, const Needs& needs) : call(given) {
  if (needs.bytes == 0 || (needs.is_cuda && needs.device < 0)) return;
  if (needs.is_cuda && call.team.scratch == nullptr) {
    call.team.scratch =
        borrowed_.emplace(needs.device, needs.whole().scratch_bytes, call.stream).data();
  }
  data = needs.is_cuda ? call.team.scratch + needs.inner.scratch_bytes
                       : call.team.common() + needs.inner.common_bytes;
  data += -reinterpret_cast<std::uintptr_t>(data) % kAlignment;
}

std::unique_ptr<Plan> with_factors_swapped(std::unique_ptr<Plan> product, const char* word) {
  return std::make_unique<ReboundPlan>(std::move(product), word, [](Call& call) {
    std::swap(call.pointers[Call::kInputs + kFirstFactor],
              call.pointers[Call::kInputs + kSecondFactor]);
  });
}

void add_needs(Footprint& all, const Footprint& one) {
  all.code_bytes += one.code_bytes;
  all.scratch_bytes = std::max(all.scratch_bytes, one.scratch_bytes);
  all.common_bytes = std::max(all.common_bytes, one.common_bytes);
  all.useful_threads = std::max(all.useful_threads, one.useful_threads);
}

void run_on_enough_threads(const Executable& kernel, int useful_threads, Call call) {
  call.team.threads = std::min(call.team.threads, useful_threads);
  kernel.run(call);
}

}  // namespace shapejit::conv
