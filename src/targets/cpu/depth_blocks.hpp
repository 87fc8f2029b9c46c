// A reduction that is cut into blocks accumulates in the kernel's output, so each block has its own
// epilogue.
#pragma once

#include <vector>

#include "src/targets/cpu/partition.hpp"
#include "templates/x86/epilogue.hpp"

namespace shapejit::cpu {

class DepthBlocks {
 public:
  static constexpr int kKinds = 3;

  /// An empty sum still has an epilogue.
  explicit DepthBlocks(const Partition& depth) : count_(std::max<int64_t>(depth.count(), 1)) {}

  int64_t count() const { return count_; }
  /// First, middle or last.
  int kind(int64_t block) const { return block == 0 ? 0 : block < count_ - 1 ? 1 : 2; }

  /// One block of each kind that occurs.
  std::vector<int64_t> examples() const {
    std::vector<int64_t> blocks = {0, count_ - 1, 1};
    blocks.resize(std::min<int64_t>(count_, kKinds));
    return blocks;
  }

  /// The first block adds all that is added once, while the residual may still be the output. The
  /// others add to the output, and the last activates.
  x86::Epilogue epilogue(int64_t block, const x86::Epilogue& whole) const {
    x86::Epilogue part = block == 0 ? whole : x86::Epilogue{.alpha = whole.alpha, .beta = 1};
    part.act = block == count_ - 1 ? whole.act : nullptr;
    return part;
  }

 private:
  int64_t count_;
};

}  // namespace shapejit::cpu
