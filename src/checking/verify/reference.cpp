#include "src/checking/verify/reference.hpp"

namespace shapejit::verify {
namespace {

template <class Op>
Reference completed(const Op& op) {
  Reference reference = meaning_of(op);
  reference.dtype = reference.out_dtype = op.dtype;
  reference.alignment = op.align.value_or(0);
  if constexpr (requires { op.out_dtype; }) reference.out_dtype = op.out_dtype.value_or(op.dtype);
  if constexpr (requires { op.act; }) reference.act = op.act;
  if constexpr (requires { op.math; }) reference.tf32 = op.math == Math::tf32;
  return reference;
}

template <class... Ops>
struct AnyOperation {
  static Reference reference_of(const Problem& problem) {
    Reference reference;
    const auto take = [&](const auto* op) {
      if (op != nullptr) reference = completed(*op);
    };
    (take(problem.as<Ops>()), ...);
    return reference;
  }
};

}  // namespace

Reference reference_of(const Problem& problem) {
  return detail::WithOperations<AnyOperation>::reference_of(problem);
}

}  // namespace shapejit::verify
