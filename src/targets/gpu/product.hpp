#pragma once

#include <optional>
#include <string>

#include "src/core/run_time_extent.hpp"
#include "src/targets/gpu/architecture.hpp"
#include "src/targets/gpu/formula.hpp"

namespace shapejit::gpu {

using layout::kLineBytes;

/// The types, and what happens to a sum on its way to the output.
struct Arithmetic {
  /// Throws UnsupportedProblem for types that no template takes.
  template <class Op>
  static Arithmetic of(const Op& op, const SharedFormula& formula) {
    require<UnsupportedProblem>(op.dtype != DType::f64, "dtype", "CUDA has no kernel for f64");
    require<UnsupportedProblem>(op.out_dtype != DType::f64, "out_dtype",
                                "CUDA has no kernel for f64");
    return {op.dtype,
            op.out_dtype.value_or(op.dtype),
            op.math == Math::tf32,
            op.bias,
            op.residual,
            op.act,
            formula,
            FormulaCost::of(formula.get(), op.dtype)};
  }

  /// The sums go to the output as they are.
  Arithmetic without_epilogue() const {
    return {in, type_of(in).sum, tf32, false, false, Activation::none, nullptr, {}};
  }

  int64_t element_bytes() const { return size_of(in); }
  int64_t step_depth() const { return kLineBytes / element_bytes(); }
  bool is_quantized() const { return shapejit::is_quantized(in); }
  bool is_strict_f32() const { return in == DType::f32 && !tf32; }

  /// The most terms of a chain (templates/chains.hpp) of FMAs, and of tensor-core products.
  int64_t longest_fma_chain() const;
  int64_t longest_mma_chain() const;

  DType in, out;
  bool tf32, bias, residual;
  Activation act;
  SharedFormula formula;
  FormulaCost formula_cost;
  double alpha = 1, beta = 0;
};

/// How a kernel learns its extents.
struct Extents {
  bool are_generic = false;
  Varying varying = Varying::none;
  /// Whether indices have 64 bits, even if this product does not need them.
  bool are_wide = false;
};

/// What a convolution or a GEMM amounts to: y = a b' for each group of each sample, where the rows
/// of b are the filters.
struct Product {
  /// Of one group, with the zeros that fill y's last block of channels.
  int64_t columns() const { return y.extents.c + out_padding(); }
  int64_t out_channels() const { return groups * y.extents.c; }
  int64_t out_padding() const { return round_up(out_channels(), y.block) - out_channels(); }
  bool varies() const { return extents.varying != Varying::none; }
  int64_t parts() const { return samples * groups; }
  /// The places that each tap has in the reduction, unless a plan pads them further.
  int64_t tap_depth() const { return std::max<int64_t>(a.extents.c, 1); }
  int64_t steps(int64_t tap_depth) const {
    return ceil_div(a.taps() * tap_depth, arithmetic.step_depth());
  }
  /// How many neighbouring channels of y one store can take.
  int64_t out_access() const;
  /// A bound on the offsets and coordinates of all three views.
  double reach() const;
  /// What must come from memory or go to it, if the reduction is cut into this many slices.
  double memory_bytes(int64_t slices = 1) const;

  /// Starts a kernel's source with what operands.cuh and epilogue.cuh read, except for the views.
  /// `packed_bytes` counts towards the choice of the index's width.
  cuda::Prelude prelude(int64_t tap_depth, int64_t packed_bytes) const;

  Architecture gpu;
  int device;  ///< -1 if this machine has no such GPU.
  Arithmetic arithmetic;
  View a, b, y;
  int64_t samples = 1, groups = 1;
  /// Names the weights, if they are packed from `b`; empty if kernels read `b` in place.
  std::string packed_b{};
  /// If `a` is a packed copy, what it is made from.
  std::optional<View> source_of_a{};
  Extents extents{};
  /// If y is partial sums: from those of one slice of the reduction to those of the next.
  int64_t slice_stride = 0;
};

using SharedProduct = std::shared_ptr<const Product>;

/// Whether lanes that each hold `run` neighbouring columns had better exchange their sums
/// (templates/cuda/epilogue/exchange.cuh).
bool has_narrow_stores(const Product& product, int64_t run);

/// A product that is to run as a generic kernel, and that kernel's exemplar.
struct GenericProducts {
  /// Takes the two problems' `align`. `product_of(is_exemplar, alignment)` states one of them.
  template <class ProductOf>
  GenericProducts(std::optional<int64_t> align, std::optional<int64_t> exemplars_align,
                  const ProductOf& product_of)
      : own(product_of(false, align.value_or(16))),
        exemplar(product_of(true, exemplars_align ? 1 : 16)) {
    own.extents = exemplar.extents = {.are_generic = true, .are_wide = exemplars_align.has_value()};
  }

  Product own, exemplar;
};

}  // namespace shapejit::gpu
