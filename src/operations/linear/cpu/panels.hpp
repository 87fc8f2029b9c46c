// Where the kernel finds a panel of weights: packed, or else widened in scratch at each call.
#pragma once

#include "src/operations/linear/cpu/product.hpp"

namespace shapejit::linear {

class Panels {
 public:
  Panels(const Product& product, const x86::VectorType& vectors);

  /// A panel, and a block of the reduction.
  struct Part {
    int64_t matrix, half, panel, block;
  };

  const x86::NarrowPanel& format() const { return format_; }
  const cpu::Partition& columns() const { return columns_; }
  const cpu::Partition& terms() const { return terms_; }
  int64_t scratch_bytes() const { return p_.is_packed ? 0 : 2 * widened_bytes(); }
  Packing packing() const;

  void pack(const std::byte* source, std::byte* packed) const;
  void emit(x86::Assembler& a);
  const std::byte* fetch(const x86::CodeBlock& code, const std::byte* w, const Part& part,
                         std::byte* scratch) const;

 private:
  int64_t offset_of(const Part& part) const;
  int64_t row_floats() const { return cpu::odd_multiple(terms_.size(0), format_.lanes); }
  int64_t widened_bytes() const { return format_.columns() * row_floats() * x86::kFloatBytes; }
  void pack_panel(const std::byte* first, int64_t columns, std::byte* to) const;

  const Product& p_;
  x86::NarrowPanel format_;
  cpu::Partition columns_, terms_;
  bool lies_along_terms_ = std::abs(p_.w.term_stride) < std::abs(p_.w.row_stride);
  std::size_t widen_[2] = {};  // By the kind of terms or of columns, whichever it runs along.
  std::size_t transpose_[2][2] = {};  // By the kind of terms and of columns.
};

}  // namespace shapejit::linear
