#pragma once

#include <concepts>

#include "src/core/fields.hpp"
#include "src/core/machine.hpp"
#include "src/core/operands.hpp"
#include "src/core/plan.hpp"
#include "src/core/run_time_extent.hpp"

namespace shapejit {

/// All that the runtime knows of an operation. Its folder's operation.hpp specializes this for its
/// struct, with the members that IsOperation lists.
template <class Op>
struct Operation;

template <class Op>
concept IsOperation = requires(const Op& op, const SharedFormula& formula, const Machine& machine) {
  { Operation<Op>::kName } -> std::convertible_to<std::string_view>;
  // A tuple, in the order that a line prints them.
  requires lists_each_member(Operation<Op>::kFields);
  // Throws InvalidProblem.
  Operation<Op>::validate(op);
  { Operation<Op>::normalize(op) } -> std::same_as<Op>;
  // Its inputs and then its outputs. The runtime adds those of the epilogue.
  { Operation<Op>::operands(op) } -> std::same_as<OperandTable>;
  // The candidates for a normalized problem with an output, in any order. Touches no device. Throws
  // UnsupportedProblem rather than return none.
  { Operation<Op>::plan(op, formula, machine) } -> std::same_as<Plans>;
  // The problems that stand for the generic kernels which may serve `op`, fastest first. They
  // depend on its types and layouts alone. Empty if it has none, or needs no compiler.
  { Operation<Op>::exemplars(op, machine) } -> std::same_as<std::vector<Op>>;
  // A plan for the first problem that runs the generic code of the second, an exemplar; null if
  // that code cannot.
  { Operation<Op>::plan_generic(op, formula, op, machine) } -> std::same_as<std::unique_ptr<Plan>>;
};

/// A base for an operation that has none.
template <class Op>
struct WithoutGenericKernels {
  static std::vector<Op> exemplars(const Op& /*op*/, const Machine& /*machine*/) { return {}; }
  static std::unique_ptr<Plan> plan_generic(const Op& /*op*/, const SharedFormula& /*formula*/,
                                            const Op& /*exemplar*/, const Machine& /*machine*/) {
    return nullptr;
  }
};

/// Such a struct serves several operations. `named` makes a default one, and `name_of` may be asked
/// before validation.
template <class Op>
concept HasSeveralNames = requires(const Op& op) {
  { Operation<Op>::names() } -> std::same_as<Names>;
  { Operation<Op>::named(std::string_view()) } -> std::same_as<Op>;
  { Operation<Op>::name_of(op) } -> std::same_as<std::string_view>;
};

template <class Op>
Names operation_names() {
  if constexpr (HasSeveralNames<Op>) return Operation<Op>::names();
  return {&Operation<Op>::kName, 1};
}

template <class Op>
std::string_view operation_name([[maybe_unused]] const Op& op) {
  if constexpr (HasSeveralNames<Op>) return Operation<Op>::name_of(op);
  return Operation<Op>::kName;
}

/// Such an operation takes an expression.
template <class Op>
concept HasEpilogue = requires(const Op& op) {
  { Operation<Op>::epilogue_output(op) } -> std::same_as<EpilogueOutput>;
};

/// Such a one also has the members of epilogue_fields().
template <class Op>
concept HasActivation = HasEpilogue<Op> && requires(const Op& op) { op.act; };

/// Such an operation can leave one of its varying_axes() to each call.
template <class Op>
concept MayVary = requires(Op op, const RunTimeExtent& extent, const Machine& machine) {
  { Operation<Op>::varying_axes(op) } -> std::same_as<std::vector<Varying>>;
  { Operation<Op>::extent(op, extent.axis) } -> std::same_as<int64_t&>;
  { Operation<Op>::steps(op, extent.axis) } -> std::same_as<ExtentSteps>;
  // On CUDA. Null if no code serves all of the probes.
  {
    Operation<Op>::plan_varying(extent, Resize<Op>(), machine)
  } -> std::same_as<std::unique_ptr<Plan>>;
};

/// The bytes that a problem's operands are aligned to when it does not say.
inline std::int64_t default_alignment(DType dtype, const Machine& machine) {
  return machine.is_cuda() ? 16 : std::min(size_of(dtype), 8);
}

template <class Op>
std::int64_t alignment_of(const Op& op, const Machine& machine) {
  return op.align.value_or(default_alignment(op.dtype, machine));
}

}  // namespace shapejit
