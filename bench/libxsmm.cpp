// LIBXSMM's generated kernels, called through their function pointers.
#include "bench/peer.hpp"

// Last, as it changes macros that the standard headers depend on.
#include <libxsmm.h>

namespace shapejit::bench {
namespace {

class Libxsmm final : public Peer {
 public:
  std::string name() const override { return "LIBXSMM " LIBXSMM_VERSION; }

  std::vector<Contender> contenders(const verify::Trial& trial) override {
    // Its kernels do no cache blocking, and take seconds on the largest products.
    constexpr double kLargest = 1 << 28;
    const Gemm* gemm = plain_product(trial);
    if (gemm == nullptr || gemm->alpha != 1 || (gemm->beta != 0 && gemm->beta != 1) ||
        static_cast<double>(gemm->m * gemm->n) * static_cast<double>(gemm->k) > kLargest) {
      return {};
    }
    // It transposes on the stack, which a large operand overflows.
    if ((gemm->ta || gemm->tb) && std::max(gemm->m, gemm->n) * gemm->k > 1 << 19) return {};
    // It is column-major, so it computes the transpose: B first, then A.
    const libxsmm_datatype type =
        gemm->dtype == DType::f32 ? LIBXSMM_DATATYPE_F32 : LIBXSMM_DATATYPE_F64;
    const libxsmm_gemm_shape shape = libxsmm_create_gemm_shape(
        gemm->n, gemm->m, gemm->k, gemm->ldb.value_or(gemm->tb ? gemm->k : gemm->n),
        gemm->lda.value_or(gemm->ta ? gemm->m : gemm->k), gemm->ldc.value_or(gemm->n), type, type,
        type, type);
    const libxsmm_bitfield flags = (gemm->tb ? LIBXSMM_GEMM_FLAG_TRANS_A : 0) |
                                   (gemm->ta ? LIBXSMM_GEMM_FLAG_TRANS_B : 0) |
                                   (gemm->beta == 0 ? LIBXSMM_GEMM_FLAG_BETA_0 : 0);
    const libxsmm_gemmfunction function =
        libxsmm_dispatch_gemm(shape, flags, LIBXSMM_GEMM_PREFETCH_NONE);
    if (function == nullptr) return {};
    return {{libxsmm_get_target_arch(), [function, &trial](std::size_t set) -> verify::Launch {
               const verify::Trial::Placed& placed = trial.sets()[set];
               libxsmm_gemm_param operands{};
               operands.a.primary = placed.w().pointer();
               operands.b.primary = placed.x().pointer();
               operands.c.primary = placed.y().pointer();
               return [function, operands](void*) { function(&operands); };
             }}};
  }
};

}  // namespace

std::unique_ptr<Peer> make_libxsmm(bool capped) {
  libxsmm_init();
  if (capped) libxsmm_set_target_arch("hsw");
  return std::make_unique<Libxsmm>();
}

}  // namespace shapejit::bench
