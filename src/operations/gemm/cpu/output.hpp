// What the drivers on the micro-kernel share: how a block of sums gets to C, swapped or not.
#pragma once

#include <optional>

#include "src/operations/gemm/geometry.hpp"
#include "src/targets/cpu/finisher.hpp"
#include "src/targets/cpu/numerics.hpp"

namespace shapejit::gemm {

class Output {
 public:
  /// With a formula, the kernel leaves its sums in scratch memory, in rows `sums_pitch` apart.
  Output(const Geometry& geometry, const cpu::Numerics& numerics, int64_t sums_pitch);

  bool has_finisher() const { return finisher_.has_value(); }
  /// What the kernel stores to.
  const x86::MatrixView& view() const { return view_; }
  /// The kernel's part of the epilogue.
  const x86::Epilogue& epilogue() const { return epilogue_; }
  const std::byte* bias_at(const Call& call, int64_t row, int64_t column) const {
    return offset_by(call.bias(), (is_swapped_ ? row : column) * bias_bytes_);
  }

  struct Block {
    int64_t matrix, row, column;
    int64_t rows, columns;
  };
  /// Without a formula, these two do nothing.
  void emit_finisher(x86::Assembler& a, int64_t rows, int64_t columns);
  void finish(const x86::CodeBlock& code, const Call& call, const Block& block, const void* sums,
              const x86::Requantization* scalars = nullptr) const {
    if (finisher_) finisher_->run(code, call, as_given(block), sums, scalars);
  }

 private:
  cpu::Finisher::Block as_given(const Block& block) const;

  bool is_swapped_;
  int64_t bias_bytes_;
  x86::MatrixView view_;
  x86::Epilogue epilogue_;
  std::optional<cpu::Finisher> finisher_;
};

}  // namespace shapejit::gemm
