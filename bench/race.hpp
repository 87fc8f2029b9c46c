#pragma once

#include <memory>
#include <string>
#include <vector>

#include "bench/peer.hpp"
#include "shapejit/shapejit.hpp"

namespace shapejit::bench {

struct Finish {
  std::string library;
  std::string way;  ///< Our plan, or the peer's best contender.
  double seconds;
};

struct Result {
  std::vector<Finish> finishes;  ///< Our default plan first.
  std::optional<Finish> tuned{};
  double roofline_seconds = 0;  ///< 0 if none is known.
};

struct RaceRules {
  Target target;
  int rounds = 15;
  /// On a GPU, rotate through copies of all the operands until they are well beyond L2.
  bool cold = true;
  /// On a GPU, put another library's kernel before each launch, and take its own time off.
  bool between_foreign_kernels = false;
  bool tune = false;  ///< Time our tuned plan too.
};

/// Checks and times our default plan and each peer's best, on the same data.
/// Throws if our result is wrong; a peer's wrong contender is reported, and its next best takes
/// over.
Result race(const Runtime& runtime, const Problem& problem,
            const std::vector<std::unique_ptr<Peer>>& peers, const RaceRules& rules);

}  // namespace shapejit::bench
