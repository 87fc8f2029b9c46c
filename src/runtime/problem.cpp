#include "shapejit/problem.hpp"

#include "shapejit/error.hpp"
#include "src/core/operation.hpp"
#include "src/runtime/line.hpp"
#include "src/runtime/problem_access.hpp"

namespace shapejit {
namespace {

Problem parsed(std::string_view line) {
  std::vector<ManifestRow> rows;
  parse_line(line, {}, rows);
  if (rows.empty()) throw InvalidProblem("operation", "the line is empty");
  if (rows.size() > 1)
    throw InvalidProblem("", "a list of values makes several problems; use parse_manifest");
  return std::move(rows.front().problem);
}

/// Moves an outermost activation to `act` where that means the same. Returns the rest of the text.
template <class Op>
std::string_view without_activation(const Expression& expression, [[maybe_unused]] Op& op) {
  const Expression::Node& result = expression.result();
  if constexpr (HasActivation<Op>) {
    if (result.function == nullptr || op.residual || op.act != Activation::none) return result.text;
    const Names names = names_of(op.act);
    const auto found = std::ranges::find(names, result.function->name);
    if (found == names.end()) return result.text;
    op.act = static_cast<Activation>(found - names.begin());
    return expression.nodes[result.arguments.front()].text;
  }
  return result.text;
}

}  // namespace

Problem::Problem(const Conv2d& conv) : operation_(conv) {
  validate();
}
Problem::Problem(const Gemm& gemm) : operation_(gemm) {
  validate();
}
Problem::Problem(const Local2d& local) : operation_(local) {
  validate();
}
Problem::Problem(const Local2dBackwardData& gradient) : operation_(gradient) {
  validate();
}
Problem::Problem(const Local2dBackwardWeights& gradient) : operation_(gradient) {
  validate();
}
Problem::Problem(const Transpose& transpose) : operation_(transpose) {
  validate();
}
Problem::Problem(std::string_view line) : Problem(parsed(line)) {}

std::string Problem::line() const {
  return print_line(*this);
}

void Problem::validate() const {
  ProblemAccess::visit(*this, []<class Op>(const Op& op) { Operation<Op>::validate(op); });
}

Problem Problem::with_epilogue(std::string_view expression, std::string_view operands) const {
  Problem problem = *this;
  problem.formula_ = ProblemAccess::visit(*this, [&]<class Op>(const Op& op) -> SharedFormula {
    if (expression.empty() && operands.empty()) return nullptr;
    if constexpr (HasEpilogue<Op>) {
      if constexpr (std::is_same_v<Op, Conv>)
        require(op.pass != ConvPass::backward_weights, "epilogue", "{} has none",
                operation_name(op));
      require(!expression.empty(), "epilogue", "is missing; operands needs it");
      require(op.out_dtype != DType::s32, "epilogue",
              "an s32 output has no scale, so it takes no expression");
      return std::make_shared<const Formula>(expression, operands,
                                             Operation<Op>::epilogue_output(op), op.dtype);
    }
    throw InvalidProblem("epilogue", fmt::format("{} has none", Operation<Op>::kName));
  });
  return problem;
}

std::string_view Problem::epilogue() const noexcept {
  return formula_ ? formula_->text : std::string_view();
}

std::vector<OperandInfo> Problem::operands() const {
  return ProblemAccess::visit(*this, [&]<class Op>(const Op& op) {
    OperandTable table = Operation<Op>::operands(op);
    if constexpr (HasActivation<Op>) {
      add_usual_operands({op.dtype, op.bias, op.residual}, Operation<Op>::epilogue_output(op),
                         table);
    }
    if constexpr (HasEpilogue<Op>) {
      if (formula_) add_formula_operands(*formula_, Operation<Op>::epilogue_output(op), table);
    }
    return table;
  });
}

Problem Problem::normalized() const {
  if (varying_ != Varying::none) {
    // Strides are affine in the extent, so a form that is right at two values is right at all.
    const auto normal_at = [&](int64_t outputs) {
      Problem normal =
          ProblemAccess::resized(*this, ProblemAccess::steps_of(*this).with_outputs(outputs))
              .normalized();
      normal.varying_ = varying_;
      normal = ProblemAccess::resized(normal, typical_extent());
      normal.varying_ = varying_;
      return normal;
    };
    const Problem normal = normal_at(2);
    return normal.line() == normal_at(3).line() ? normal : *this;
  }
  return ProblemAccess::visit(*this, [&]<class Op>(const Op& given) {
    Op op = Operation<Op>::normalize(given);
    if constexpr (HasEpilogue<Op>) {
      const std::string_view text = formula_ ? without_activation(formula_->expression, op) : "acc";
      if (text != "acc")
        return ProblemAccess::with_struct(*this, op).with_epilogue(text,
                                                                   formula_->normal_declarations);
    }
    return ProblemAccess::with_struct(*this, op).with_epilogue({});
  });
}

}  // namespace shapejit
