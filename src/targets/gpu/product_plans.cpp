#include "src/targets/gpu/product_plans.hpp"

namespace shapejit::gpu {

void add_product_plans(const Route& route, Plans& plans) {
  if (route.is_direct()) add_skinny_plans(route.product(), plans);
  add_tiled_plans(route, plans);
  add_thin_plans(route, plans);
  for (const Route& aligned : route.with_aligned_copies()) add_tiled_plans(aligned, plans);
}

}  // namespace shapejit::gpu
