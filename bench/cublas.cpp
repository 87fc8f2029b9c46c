// cuBLASLt. Every algorithm that its heuristic offers is a contender.
#include <cublasLt.h>
#include <fmt/core.h>

#include <bit>
#include <optional>
#include <stdexcept>

#include "bench/peer.hpp"

namespace shapejit::bench {
namespace {

constexpr int kMostAlgorithms = 16;
/// What its documentation advises for Hopper.
constexpr std::size_t kWorkspaceBytes = std::size_t{32} << 20;

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw std::runtime_error(fmt::format("cuBLASLt: {}", cublasLtGetStatusString(status)));
}

cudaDataType cublas_type(DType dtype) {
  if (dtype == DType::f16) return CUDA_R_16F;
  if (dtype == DType::bf16) return CUDA_R_16BF;
  if (dtype == DType::s8) return CUDA_R_8I;
  return dtype == DType::s32 ? CUDA_R_32I : CUDA_R_32F;
}

/// cuBLASLt is column-major, so it computes c' = op(b)' op(a)'.
struct Matmul {
  explicit Matmul(const Gemm& gemm) : is_integer(gemm.dtype == DType::s8) {
    const cublasComputeType_t compute = is_integer                ? CUBLAS_COMPUTE_32I
                                        : gemm.math == Math::tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                                  : CUBLAS_COMPUTE_32F;
    check(cublasLtMatmulDescInit(&operation, compute, is_integer ? CUDA_R_32I : CUDA_R_32F));
    set(CUBLASLT_MATMUL_DESC_TRANSA, gemm.tb ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_TRANSB, gemm.ta ? CUBLAS_OP_T : CUBLAS_OP_N);
    set(CUBLASLT_MATMUL_DESC_EPILOGUE,
        (gemm.bias ? CUBLASLT_EPILOGUE_BIAS : 0) |
            (gemm.act == Activation::relu ? CUBLASLT_EPILOGUE_RELU : 0) |
            (gemm.bias || gemm.act == Activation::relu ? 0 : CUBLASLT_EPILOGUE_DEFAULT));
    const auto describe = [&](cublasLtMatrixLayoutOpaque_t& layout, DType dtype, std::int64_t rows,
                              std::int64_t columns, bool transposed) {
      const std::int64_t leading = transposed ? rows : columns;
      const auto batch = static_cast<int>(gemm.batch);
      const std::int64_t stride = rows * columns;
      check(cublasLtMatrixLayoutInit(&layout, cublas_type(dtype), leading,
                                     transposed ? columns : rows, leading));
      check(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch,
                                             sizeof(batch)));
      check(cublasLtMatrixLayoutSetAttribute(&layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                             &stride, sizeof(stride)));
    };
    describe(a, gemm.dtype, gemm.m, gemm.k, gemm.ta);
    describe(b, gemm.dtype, gemm.k, gemm.n, gemm.tb);
    describe(c, gemm.out_dtype.value_or(gemm.dtype), gemm.m, gemm.n, false);
  }

  template <class Value>
  void set(cublasLtMatmulDescAttributes_t name, Value value) {
    check(cublasLtMatmulDescSetAttribute(&operation, name, &value, sizeof(value)));
  }

  bool is_integer;
  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t a{}, b{}, c{};
};

/// The dense product that cuBLASLt gets for a problem, if any. For per-sample 1x1 filters it is the
/// batched product of the same size, in the layout that cuBLASLt likes and with no epilogue.
std::optional<Gemm> product_for(const Problem& problem) {
  if (const auto* conv = problem.as<Conv2d>()) {
    if (!conv->per_sample || conv->dtype != DType::s8 || conv->groups > 1 ||
        conv->kernel.h * conv->kernel.w > 1) {
      return std::nullopt;
    }
    const verify::Shape y = verify::reference_of(problem).y;
    return Gemm{.m = y.extents[2] * y.extents[3],
                .n = conv->k,
                .k = conv->x.c,
                .tb = true,
                .batch = conv->x.n,
                .dtype = DType::s8,
                .out_dtype = DType::s32};
  }
  const auto* gemm = problem.as<Gemm>();
  if (gemm == nullptr || size_of(gemm->dtype) == 1 || gemm->residual ||
      !is_none_or_relu(gemm->act) || gemm->alpha != 1 || gemm->beta != 0) {
    return std::nullopt;
  }
  return *gemm;
}

class Cublas final : public Peer {
 public:
  Cublas() { check(cublasLtCreate(&handle_)); }

  std::string name() const override {
    const std::size_t version = cublasLtGetVersion();
    return fmt::format("cuBLASLt {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
  }

  bool enters(const Problem& problem) const override { return product_for(problem).has_value(); }

  std::optional<Problem> stand_in_for(const Problem& problem) const override {
    if (problem.as<Gemm>() != nullptr) return std::nullopt;
    return product_for(problem);
  }

  std::vector<Contender> contenders(const verify::Trial& trial) override {
    const Gemm& gemm = *trial.problem().as<Gemm>();
    Matmul matmul(gemm);
    if (gemm.bias)
      matmul.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, trial.sets().front().bias().pointer());
    cublasLtMatmulPreferenceOpaque_t preference{};
    check(cublasLtMatmulPreferenceInit(&preference));
    check(cublasLtMatmulPreferenceSetAttribute(&preference,
                                               CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                               &kWorkspaceBytes, sizeof(kWorkspaceBytes)));
    std::vector<cublasLtMatmulHeuristicResult_t> offers(kMostAlgorithms);
    int count = 0;
    cublasLtMatmulAlgoGetHeuristic(handle_, &matmul.operation, &matmul.b, &matmul.a, &matmul.c,
                                   &matmul.c, &preference, kMostAlgorithms, offers.data(), &count);

    const Buffer workspace(trial.target(), kWorkspaceBytes);
    std::vector<Contender> found;
    for (int i = 0; i < count; ++i) {
      found.push_back({fmt::format("heuristic {} of {}", i + 1, count),
                       [=, &trial, handle = handle_, algorithm = offers[i].algo](std::size_t set) {
                         return launch_of(handle, matmul, algorithm, trial.sets()[set], workspace);
                       }});
    }
    return found;
  }

 private:
  static verify::Launch launch_of(cublasLtHandle_t handle, Matmul matmul,
                                  const cublasLtMatmulAlgo_t& algorithm,
                                  const verify::Trial::Placed& placed, const Buffer& workspace) {
    if (placed.bias().pointer() != nullptr)
      matmul.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, placed.bias().pointer());
    return [=](void* stream) mutable {
      const std::int32_t one = matmul.is_integer ? 1 : std::bit_cast<std::int32_t>(1.0F);
      const std::int32_t zero = 0;
      check(cublasLtMatmul(handle, &matmul.operation, &one, placed.w().pointer(), &matmul.b,
                           placed.x().pointer(), &matmul.a, &zero, placed.y().pointer(), &matmul.c,
                           placed.y().pointer(), &matmul.c, &algorithm, workspace.data(),
                           workspace.size(), static_cast<cudaStream_t>(stream)));
    };
  }

  cublasLtHandle_t handle_ = nullptr;
};

}  // namespace

std::unique_ptr<Peer> make_cublas() {
  return std::make_unique<Cublas>();
}

}  // namespace shapejit::bench
