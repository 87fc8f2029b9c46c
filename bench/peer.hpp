#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "src/checking/verify/trial.hpp"

namespace shapejit::bench {

/// One of a peer's ways to solve a problem, with its weights packed already.
struct Contender {
  std::string name;
  /// The timed call, on one of the trial's sets of operands or the peer's own copy of it.
  std::function<verify::Launch(std::size_t set)> bind;
  /// Untimed: brings the first set's result from the peer's own layout into the trial's y.
  std::function<void()> deliver = [] {};
  /// Known to saturate on full-range 8-bit data, and timed all the same.
  bool saturates = false;
};

class Peer {
 public:
  virtual ~Peer() = default;
  /// With its version.
  virtual std::string name() const = 0;
  virtual bool enters(const Problem& /*problem*/) const { return true; }
  /// The nearest problem that the peer can do, if it is to be timed on that in place of this one.
  virtual std::optional<Problem> stand_in_for(const Problem& /*problem*/) const { return {}; }
  /// Every way worth timing; none if the peer cannot do the problem.
  virtual std::vector<Contender> contenders(const verify::Trial& trial) = 0;
};

inline bool is_none_or_relu(Activation act) {
  return act == Activation::none || act == Activation::relu;
}

/// The trial's problem if it is a single f32 or f64 product with no epilogue, and else null.
inline const Gemm* plain_product(const verify::Trial& trial) {
  const auto* gemm = trial.problem().as<Gemm>();
  const bool plain = gemm != nullptr && size_of(gemm->dtype) >= 4 && gemm->batch == 1 &&
                     !gemm->bias && !gemm->residual && gemm->act == Activation::none &&
                     trial.problem().epilogue().empty();
  return plain ? gemm : nullptr;
}

/// A capped peer uses nothing beyond AVX2. OpenBLAS is capped by OPENBLAS_CORETYPE=Haswell.
std::unique_ptr<Peer> make_onednn(bool capped, bool keeps_layout);
std::unique_ptr<Peer> make_libxsmm(bool capped);
std::unique_ptr<Peer> make_openblas();
/// The second instance is timed on the layer in another form that cuDNN may prefer, if there is
/// one.
std::unique_ptr<Peer> make_cudnn(bool second);
std::unique_ptr<Peer> make_cublas();

}  // namespace shapejit::bench
