// Cuts a nest into blocks, which are a call's items, and has the code for each shape of block.
#pragma once

#include "src/core/call.hpp"
#include "src/core/nest_problem.hpp"
#include "templates/x86/nest/block.hpp"

namespace shapejit::cpu {

using Views = std::array<const std::byte*, kMostViews>;

/// The side view is the second input, if there is one.
Views views_of(const Call& call);

/// Null if there is no formula.
std::shared_ptr<expression::Program> program_of(const SharedFormula& formula);

/// Whether the lanes of a loop fill aligned vectors of y, if y itself is aligned.
bool may_stream(const Nest& nest, const Loop& lanes, int vector_lanes);

class Blocks {
 public:
  /// Emits a NestFunction for one shape of block, and returns its offset.
  using Emit = std::function<std::size_t(x86::NestBlock shape)>;

  /// A block has up to `parts` turns of each loop.
  Blocks(const x86::NestBlock& whole, const std::vector<int64_t>& parts, const Emit& emit);

  int64_t count() const { return count_; }
  /// `code` is what the assembler finished.
  void run(const x86::CodeBlock& code, const Views& views, int64_t begin, int64_t end) const;

 private:
  /// A loop that has more than one part.
  struct Cut {
    int64_t parts;
    std::array<int64_t, kMostViews> bytes;
    std::size_t tail_bit;  ///< In the index of a function, if the last part is shorter.
  };

  std::vector<Cut> cuts_;
  std::vector<std::size_t> functions_;
  int64_t count_ = 1;
  int views_;
};

}  // namespace shapejit::cpu
