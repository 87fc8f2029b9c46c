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

/// For a product with one row or one column.
template <class Real>
verify::Launch matrix_by_vector(const Gemm& gemm, const verify::Trial& trial, std::size_t set,
                                auto* routine) {
  const verify::Trial::Placed& placed = trial.sets()[set];
  const verify::Reference& shapes = trial.reference();
  const bool is_of_a = gemm.n == 1;
  const bool transposes = is_of_a ? gemm.ta : !gemm.tb;
  const std::int64_t length = gemm.m * gemm.n;
  const std::int64_t columns = transposes ? length : gemm.k;
  return [=, matrix = static_cast<const Real*>((is_of_a ? placed.x() : placed.w()).pointer()),
          vector = static_cast<const Real*>((is_of_a ? placed.w() : placed.x()).pointer()),
          step = is_of_a ? shapes.w().strides[1] : shapes.x().strides[2],
          c = static_cast<Real*>(placed.y().pointer()),
          c_step = shapes.y.strides[is_of_a ? 1 : 2]](void*) {
    routine(CblasRowMajor, transposes ? CblasTrans : CblasNoTrans, transposes ? gemm.k : length,
            columns, gemm.alpha, matrix, (is_of_a ? gemm.lda : gemm.ldb).value_or(columns), vector,
            step, gemm.beta, c, c_step);
  };
}

template <class Real>
verify::Launch dot(const Gemm& gemm, const verify::Trial& trial, std::size_t set, auto* routine) {
  const verify::Trial::Placed& placed = trial.sets()[set];
  return [=, a = static_cast<const Real*>(placed.x().pointer()),
          b = static_cast<const Real*>(placed.w().pointer()),
          c = static_cast<Real*>(placed.y().pointer()), a_step = trial.reference().x().strides[2],
          b_step = trial.reference().w().strides[1]](void*) {
    *c = routine(gemm.k, a, a_step, b, b_step);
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
    const bool is_f32 = gemm->dtype == DType::f32;
    std::vector<Contender> all = {
        {"gemm", [=, &trial](std::size_t set) {
           return is_f32 ? launch_of<float>(*gemm, trial.sets()[set], cblas_sgemm)
                         : launch_of<double>(*gemm, trial.sets()[set], cblas_dgemm);
         }}};
    if (gemm->m == 1 || gemm->n == 1) {
      all.push_back({"gemv", [=, &trial](std::size_t set) {
                       return is_f32 ? matrix_by_vector<float>(*gemm, trial, set, cblas_sgemv)
                                     : matrix_by_vector<double>(*gemm, trial, set, cblas_dgemv);
                     }});
    }
    if (gemm->m * gemm->n == 1 && gemm->alpha == 1 && gemm->beta == 0) {
      all.push_back({"dot", [=, &trial](std::size_t set) {
                       return is_f32 ? dot<float>(*gemm, trial, set, cblas_sdot)
                                     : dot<double>(*gemm, trial, set, cblas_ddot);
                     }});
    }
    for (Contender& contender : all)
      contender.name += std::string(" for ") + openblas_get_corename();
    return all;
  }
};

}  // namespace

std::unique_ptr<Peer> make_openblas() {
  return std::make_unique<OpenBlas>();
}

}  // namespace shapejit::bench
