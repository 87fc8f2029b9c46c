#pragma once

#include <string>
#include <string_view>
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

}  // namespace shapejit
