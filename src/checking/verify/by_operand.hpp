#pragma once

#include <vector>

#include "shapejit/problem.hpp"

namespace shapejit::verify {

using Role = OperandInfo::Role;

/// A value for each row of a problem's table of operands.
template <class Value>
class ByOperand {
 public:
  void add(Role role, Value value) {
    roles_.push_back(role);
    rows_.push_back(std::move(value));
  }

  const Value& operator[](std::size_t row) const { return rows_[row]; }

  /// An empty value if the problem has no such operand.
  const Value& of(Role role, int index = 0) const {
    static const Value absent{};
    for (std::size_t row = 0; row < rows_.size(); ++row) {
      if (roles_[row] == role && index-- == 0) return rows_[row];
    }
    return absent;
  }

  // As a convolution names them, whatever the operation.
  const Value& x() const { return of(Role::input); }
  const Value& w() const { return of(Role::input, 1); }
  const Value& y() const { return of(Role::output); }
  const Value& bias() const { return of(Role::bias); }
  const Value& residual() const { return of(Role::residual); }
  const Value& w_scale() const { return of(Role::w_scale); }

 private:
  std::vector<Role> roles_;
  std::vector<Value> rows_;
};

}  // namespace shapejit::verify
