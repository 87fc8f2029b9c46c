#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "shapejit/export.hpp"
#include "shapejit/operations.hpp"

namespace shapejit {

/// One operand of a problem. Later releases may add members and roles.
struct OperandInfo {
  enum class Role : std::uint8_t { input, output, bias, residual, w_scale, expression };

  std::string name;
  Role role;
  DType dtype;
  /// Strides count elements, and are 0 where the operand is broadcast. A blocked layout has a fifth
  /// axis, for the channels of a block.
  std::vector<std::int64_t> shape, strides;
  bool is_packed = false;    ///< A call takes it as a Packed.
  bool is_optional = false;  ///< A call does not use it, so it may be null.
  bool is_read = true;       ///< False for an output whose old values do not matter.
};

namespace detail {
enum class Varying : std::uint8_t;
}

/// A valid problem of any operation. Every constructor throws InvalidProblem for one that is not.
class SHAPEJIT_API SHAPEJIT_LAYOUT(5) Problem {
  using AnyOperation = detail::WithOperations<std::variant>;

 public:
  template <class Op, class = std::enable_if_t<
                          std::is_constructible_v<AnyOperation, std::in_place_type_t<Op>>>>
  Problem(const Op& op) : operation_(op) {
    validate();
  }
  // These also take a list in braces, from which the template deduces nothing.
  Problem(const Conv2d& conv);
  Problem(const Gemm& gemm);
  Problem(const Local2d& local);
  Problem(const Local2dBackwardData& gradient);
  Problem(const Local2dBackwardWeights& gradient);
  Problem(const Transpose& transpose);
  /// From a line such as "conv2d x=1x64x56x56 k=64 kernel=3x3 pad=1".
  Problem(std::string_view line);
  Problem(const std::string& line) : Problem(std::string_view(line)) {}
  Problem(const char* line) : Problem(std::string_view(line)) {}

  /// This problem with other values of a line's `epilogue` and `operands`, such as
  /// "acc * gamma + skip" and "gamma:channel,skip:tensor". docs/expressions.md defines them.
  Problem with_epilogue(std::string_view expression, std::string_view operands = {}) const;
  /// The expression, without blanks; empty if there is none.
  std::string_view epilogue() const noexcept;

  /// This problem with one extent left to each call, as by a line's `vary`: a gemm's "m", a
  /// convolution's "batch" or "w", and so on. The value that it has here is the typical one.
  Problem varying(std::string_view extent) const;
  /// The name of that extent; empty if there is none.
  std::string_view varying_extent() const noexcept;
  /// Its typical value; 0 if there is none.
  std::int64_t typical_extent() const;
  /// The exact problem that a call with this value of it computes.
  Problem at(std::int64_t extent) const;

  /// What a call takes: the inputs, the outputs, those of the bias, residual and w_scale that it
  /// has, and then the expression's operands in alphabetical order.
  std::vector<OperandInfo> operands() const;

  /// The line that parses back to this problem, without the fields that have their default.
  std::string line() const;

  /// The one form shared by the problems that mean the same; caches are keyed on it.
  Problem normalized() const;

  /// The struct, or null if the problem is of another operation.
  template <class Operation>
  const Operation* as() const noexcept {
    return std::get_if<Operation>(&operation_);
  }

 private:
  friend struct ProblemAccess;
  void validate() const;

  AnyOperation operation_;
  std::shared_ptr<const struct Formula> formula_;
  detail::Varying varying_{};
};

/// A parameter that takes a Problem, an operation's struct or a line, and neither copies nor checks
/// it. That is what makes a memory hit quick.
class ProblemRef {
  template <class... Ops>
  using GivenOf = std::variant<std::string_view, const Problem*, const Ops*...>;
  using Given = detail::WithOperations<GivenOf>;

 public:
  template <class Op, class = std::enable_if_t<std::is_class_v<Op> &&
                                               std::is_constructible_v<Given, const Op*>>>
  ProblemRef(const Op& problem) noexcept : given_(&problem) {}
  ProblemRef(std::string_view line) noexcept : given_(line) {}
  ProblemRef(const std::string& line) noexcept : given_(std::string_view(line)) {}
  ProblemRef(const char* line) noexcept : given_(std::string_view(line)) {}

 private:
  friend struct ProblemAccess;
  Given given_;
};

}  // namespace shapejit
