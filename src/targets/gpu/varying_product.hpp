// A product at each value of its run-time extent, stated so that a plan has the same prelude at all
// of them, apart from the given words.
#pragma once

#include "src/targets/gpu/product.hpp"

namespace shapejit::gpu {

class VaryingProduct {
 public:
  /// The product as it would be stated with that extent compiled in.
  using Exact = std::function<Product(int64_t extent)>;

  VaryingProduct(const RunTimeExtent& extent, Exact exact);

  SharedProduct at(int64_t extent) const;

 private:
  /// An exact product loses the stride of an axis that is 1 long. It takes that from `example_`.
  void restore_strides(View& view, const View& example) const;
  SharedFormula with_strides_restored(const Formula& formula) const;

  Exact exact_;
  Product example_;  // With more than one output along the axis.
};

}  // namespace shapejit::gpu
