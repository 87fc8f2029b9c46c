// The plans of the templates that take a GEMM or a convolution alike.
#pragma once

#include "src/targets/gpu/route.hpp"

namespace shapejit::gpu {

/// Adds those of every template below, with the operands in place and with aligned copies of them.
void add_product_plans(const Route& route, Plans& plans);

/// Of gathered_product.cu and streamed_product.cu.
void add_tiled_plans(const Route& route, Plans& plans);

/// Of skinny_product.cu, if the product has at most 16 rows and aligned operands.
void add_skinny_plans(const SharedProduct& product, Plans& plans);

/// Of thin_product.cu, if the product is of plain matrices, and has few rows or few columns.
void add_thin_plans(const Route& route, Plans& plans);

/// A plan of gathered_product.cu. Null if the exemplar's code cannot compute the product.
std::unique_ptr<Plan> generic_tiled_plan(const GenericProducts& products);

}  // namespace shapejit::gpu
