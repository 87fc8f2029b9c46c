#pragma once

#include <string>
#include <string_view>
#include <type_traits>
#include <variant>

#include "shapejit/export.hpp"
#include "shapejit/operations.hpp"

namespace shapejit {

/// A valid problem of any operation. Every constructor throws InvalidProblem for one that is not.
class SHAPEJIT_API Problem {
 public:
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
  std::variant<Conv2d, Gemm, Local2d, Local2dBackwardData, Local2dBackwardWeights, Transpose>
      operation_;
};

/// A parameter that takes a Problem, an operation's struct or a line, and neither copies nor checks
/// it. That is what makes a memory hit quick.
class ProblemRef {
  using Given =
      std::variant<std::string_view, const Problem*, const Conv2d*, const Gemm*, const Local2d*,
                   const Local2dBackwardData*, const Local2dBackwardWeights*, const Transpose*>;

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
