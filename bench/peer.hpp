#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "src/verify/trial.hpp"

namespace shapejit::bench {

/// One of a peer's ways to solve a problem, with its weights packed already.
struct Contender {
  std::string name;
  /// The timed call, on one of the trial's sets of operands or the peer's own copy of it.
  std::function<verify::Launch(std::size_t set)> bind;
  /// Untimed: brings the first set's result from the peer's own layout into the trial's y.
  std::function<void()> deliver = [] {};
};

class Peer {
 public:
  virtual ~Peer() = default;
  /// With its version.
  virtual std::string name() const = 0;
  /// Every way worth timing; none if the peer cannot do the problem.
  virtual std::vector<Contender> contenders(const verify::Trial& trial) = 0;
};

/// With "cpu:avx2", oneDNN is capped to the same instructions.
std::unique_ptr<Peer> make_onednn(const std::string& architecture);
std::unique_ptr<Peer> make_cudnn();

}  // namespace shapejit::bench
