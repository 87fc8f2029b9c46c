// Offers the plans of a product for each choice of the operands to transpose first, and of the
// factor that comes first. The estimates then say which transposes pay.
#include <algorithm>
#include <bitset>
#include <map>
#include <numeric>
#include <ranges>

#include "src/core/restated_plan.hpp"
#include "src/operations/copies.hpp"
#include "src/operations/einsum/folding.hpp"
#include "src/operations/gemm/operation.hpp"
#include "src/operations/transpose/operation.hpp"

namespace shapejit::einsum {
namespace {

using Kind = Index::Kind;
using Copied = std::bitset<3>;

constexpr std::array<std::size_t, 3> kSlots = {Call::kInputs, Call::kInputs + 1, Call::kOutputs};

class LoopedProduct final : public Executable {
 public:
  LoopedProduct(std::unique_ptr<Executable> product, Indices loops, int64_t element_bytes)
      : product_(std::move(product)), loops_(std::move(loops)), element_bytes_(element_bytes) {}

  Footprint footprint() const override {
    Footprint footprint = product_->footprint();
    footprint.function = nullptr;
    return footprint;
  }
  void run(const Call& call) const override { run_from(0, call); }

 private:
  void run_from(std::size_t loop, const Call& call) const {
    if (loop == loops_.size()) {
      product_->run(call);
      return;
    }
    Call own = call;
    for (int64_t turn = 0; turn < loops_[loop].extent; ++turn) {
      for (const std::size_t operand : {kA, kB, kC})
        own.pointers[kSlots[operand]] = offset_by(
            call.pointers[kSlots[operand]], turn * loops_[loop].strides[operand] * element_bytes_);
      run_from(loop + 1, own);
    }
  }

  std::unique_ptr<Executable> product_;
  Indices loops_;
  int64_t element_bytes_;
};

class LoopedPlan final : public RestatedPlan {
 public:
  LoopedPlan(std::unique_ptr<Plan> product, Indices loops, DType dtype)
      : RestatedPlan(std::move(product), loops.empty() ? "once" : "looped"),
        loops_(std::move(loops)),
        dtype_(dtype) {}

  double estimated_seconds() const override {
    double seconds = RestatedPlan::estimated_seconds();
    for (const Index& loop : loops_) seconds *= real(loop.extent);
    return seconds;
  }
  std::unique_ptr<Executable> load(const Code& code, Listings* listings) const override {
    return std::make_unique<LoopedProduct>(RestatedPlan::load(code, listings), loops_,
                                           size_of(dtype_));
  }

 private:
  Indices loops_;
  DType dtype_;
};

/// With `exchanges`, b comes first. A letter that an operand has twice runs along its diagonal.
Indices indices_of(const Contraction& contraction, bool exchanges) {
  std::map<char, Index> by_letter;
  const std::array<std::size_t, 3> given = {exchanges ? kB : kA, exchanges ? kA : kB, kC};
  for (const std::size_t operand : {kA, kB, kC}) {
    for (std::size_t i = 0; const char letter : contraction.letters[given[operand]]) {
      const Axis& axis = contraction.axes[given[operand]][i++];
      const auto is_in = [&](std::size_t other) {
        return std::ranges::count(contraction.letters[given[other]], letter) > 0;
      };
      Index& index = by_letter[letter];
      index.kind = !is_in(kC)   ? Kind::term
                   : !is_in(kB) ? Kind::row
                   : !is_in(kA) ? Kind::column
                                : Kind::batch;
      index.extent = axis.extent;
      index.strides[operand] += axis.stride;
    }
  }
  Indices indices;
  std::ranges::copy_if(by_letter | std::views::values, std::back_inserter(indices),
                       [](const Index& index) { return index.extent != 1; });
  if (std::ranges::count(indices, 0, &Index::extent) > 0) {
    std::erase_if(indices, [](const Index& index) { return index.kind == Kind::term; });
    indices.push_back({Kind::term, 0});
  }
  return indices;
}

/// The indices of each kind follow an operand that stays as it is, so that they can be joined.
Indices in_order(Indices indices, const Copied& copied) {
  std::ranges::stable_sort(indices, {}, [&](const Index& index) {
    const std::size_t factor =
        index.kind == Kind::column || (index.kind != Kind::row && copied[kA] && !copied[kB]) ? kB
                                                                                             : kA;
    const std::size_t leader =
        index.kind == Kind::term || (copied[kC] && !copied[factor]) ? factor : kC;
    return std::pair(index.kind, -std::abs(index.strides[leader]));
  });
  return indices;
}

/// Gives an operand the strides of dense matrices, and returns the move from the old ones. A
/// factor's innermost kind of index stays so, which makes the move cheaper.
Transpose make_dense(std::size_t operand, Indices& indices) {
  Kind outer = operand == kB ? Kind::term : Kind::row;
  Kind inner = operand == kA ? Kind::term : Kind::column;
  const auto is_innermost = [&](const Index& index) {
    return index.kind == outer && index.strides[operand] == 1;
  };
  if (operand != kC && std::ranges::any_of(indices, is_innermost)) std::swap(outer, inner);
  Transpose move;
  int64_t span = 1;
  for (const Kind kind : {inner, outer, Kind::batch}) {
    for (Index& index : indices | std::views::reverse) {
      if (index.kind != kind) continue;
      move.perm.push_back(std::ssize(move.shape));
      move.shape.push_back(index.extent);
      check_size("indices", move.shape);
      move.x_strides.push_back(std::exchange(index.strides[operand], span));
      move.y_strides.push_back(std::exchange(span, span * index.extent));
    }
  }
  if (operand == kC) std::swap(move.x_strides, move.y_strides);
  return move;
}

Plans plan_products(const Einsum& op, Folded product, const Machine& machine) {
  Gemm& gemm = product.gemm;
  gemm.dtype = op.dtype;
  gemm.math = op.math;
  int64_t alignment = alignment_of(op, machine);
  for (const Index& loop : product.loops) {
    for (const int64_t stride : loop.strides)
      alignment = std::gcd(alignment, stride * size_of(op.dtype));
  }
  gemm.align = alignment;
  Operation<Gemm>::validate(gemm);
  Plans plans = Operation<Gemm>::plan(Operation<Gemm>::normalize(gemm), nullptr, machine);
  for (auto& plan : plans)
    plan = std::make_unique<LoopedPlan>(std::move(plan), product.loops, op.dtype);
  return plans;
}

constexpr int64_t kMostPartialSums = 4096;

/// Makes the call's input the second factor of a product whose first is a row of ones.
template <class Float>
void multiply_by_ones(Call& call) {
  alignas(64) static constexpr auto kOnes = [] {
    std::array<Float, kMostPartialSums> values{};
    values.fill(1);
    return values;
  }();
  call.pointers[kSlots[kB]] =
      std::exchange(call.pointers[kSlots[kA]], reinterpret_cast<const std::byte*>(kOnes.data()));
}

/// For terms that no one stride runs through. If c is small, that costs less than a copy of a
/// factor. A second product adds the sums, which keeps a product's accuracy.
Plans plan_partial_sums(const Einsum& op, const Indices& indices, const Machine& machine) {
  if (machine.is_cuda() || type_of(op.dtype).is_half()) return {};
  const std::optional<PartialSums> sums = partial_sums_of(indices);
  if (!sums || sums->count > kMostPartialSums) return {};
  const std::optional<Folded> product = folded(sums->indices);
  if (!product) return {};
  Plans additions =
      plan_products(op, {{.m = 1, .n = sums->elements, .k = sums->count}, {}}, machine);
  for (auto& plan : additions)
    plan = std::make_unique<ReboundPlan>(
        std::move(plan), "by_ones",
        op.dtype == DType::f64 ? multiply_by_ones<double> : multiply_by_ones<float>);
  return with_copy(plan_products(op, *product, machine),
                   {kSlots[kC], "summed", sums->count * sums->elements * size_of(op.dtype),
                    std::move(additions)},
                   machine);
}

/// None if a copy would change nothing, or no product has those strides.
Plans plan_with_copies(const Einsum& op, const Indices& given, const Copied& copied,
                       const Machine& machine) {
  Indices indices = in_order(given, copied);
  std::map<std::size_t, Transpose> moves;
  for (const std::size_t operand : {kA, kB, kC}) {
    if (!copied[operand]) continue;
    const Transpose& move = moves[operand] = make_dense(operand, indices);
    if (move.x_strides == move.y_strides || std::ranges::count(move.shape, 0) > 0) return {};
  }
  const std::optional<Folded> product = folded(indices);
  Plans plans =
      product ? plan_products(op, *product, machine) : plan_partial_sums(op, indices, machine);
  if (plans.empty()) return {};
  for (auto& [operand, move] : moves) {
    constexpr std::array kWords = {"first_transposed", "second_transposed", "result_transposed"};
    move.dtype = op.dtype;
    move.align = op.align;
    Operation<Transpose>::validate(move);
    const int64_t bytes = std::accumulate(move.shape.begin(), move.shape.end(),
                                          int64_t{size_of(op.dtype)}, std::multiplies());
    plans = with_copy(
        std::move(plans),
        {kSlots[operand], kWords[operand], bytes,
         Operation<Transpose>::plan(Operation<Transpose>::normalize(move), nullptr, machine)},
        machine);
  }
  return plans;
}

}  // namespace

Plans plan_contraction(const Contraction& contraction, const Machine& machine) {
  Plans all;
  for (const bool exchanges : {false, true}) {
    const Indices indices = indices_of(contraction, exchanges);
    for (unsigned copied = 0; copied < 8; ++copied) {
      try {
        for (auto& plan : plan_with_copies(contraction.op, indices, copied, machine))
          all.push_back(exchanges ? with_factors_swapped(std::move(plan), "exchanged")
                                  : std::move(plan));
      } catch (const InvalidProblem&) {
        continue;  // Its product or a copy would be past a limit.
      }
    }
  }
  require<UnsupportedProblem>(!all.empty(), "indices", "a sum has more than {} terms", kMaxExtent);
  return all;
}

}  // namespace shapejit::einsum
