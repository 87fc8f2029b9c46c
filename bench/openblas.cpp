// OpenBLAS, which has no prepacking and no epilogue, so it enters only for plain products.
#include <cblas.h>

#include "bench/peer.hpp"

namespace shapejit::bench {
namespace {

template <class Real>
verify::Launch launch_of(const Gemm& gemm, const verify::Trial::Placed& placed, auto* routine) {
  return [=, a = static_cast<const Real*>(placed.x().pointer()),
          b = static_cast<const Real*>(placed.w().pointer()),
          c = static_cast<Real*>(placed.y().pointer())](void*) {
    routine(CblasRowMajor, gemm.ta ? CblasTrans : CblasNoTrans, gemm.tb ? CblasTrans : CblasNoTrans,
            gemm.m, gemm.n, gemm.k, gemm.alpha, a, gemm.lda.value_or(gemm.ta ? gemm.m : gemm.k), b,
            gemm.ldb.value_or(gemm.tb ? gemm.k : gemm.n), gemm.beta, c, gemm.ldc.value_or(gemm.n));
  };
}

class OpenBlas final : public Peer {
 public:
  std::string name() const override {
    const std::string config = openblas_get_config();
    return config.substr(0, config.find(' ', config.find(' ') + 1));
  }

  std::vector<Contender> contenders(const verify::Trial& trial) override {
    const Gemm* gemm = plain_product(trial);
    if (gemm == nullptr) return {};
    return {{openblas_get_corename(), [gemm, &trial](std::size_t set) {
               return gemm->dtype == DType::f32
                          ? launch_of<float>(*gemm, trial.sets()[set], cblas_sgemm)
                          : launch_of<double>(*gemm, trial.sets()[set], cblas_dgemm);
             }}};
  }
};

}  // namespace

std::unique_ptr<Peer> make_openblas() {
  return std::make_unique<OpenBlas>();
}

}  // namespace shapejit::bench
