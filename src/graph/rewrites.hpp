// The changes that leave a network with fewer kernels. Each keeps its inputs and outputs in order.
#pragma once

#include "src/graph/network.hpp"

namespace shapejit::graph {

/// Makes one node of a layer or RMS normalization that is written out in its steps.
Network with_normalizations_joined(Network network);

/// Likewise for a GELU. Its steps stay, with no reader.
Network with_gelus_joined(Network network);

/// Likewise for attention.
Network with_attentions_joined(const Network& network, bool is_for_cuda);

/// Likewise for a gated layer with low-bit weights, and for a Linear whose halves are its gate and
/// the rest.
Network with_gated_layers_joined(const Network& network);

/// Moves elementwise work into constant weights, into epilogues, and into other elementwise work.
Network with_elementwise_fused(const Network& network, bool is_for_cuda);

/// Moves a leaky_relu into the convolution of halves that reads it.
Network with_activations_in_loads(Network network);

/// Moves the gate of squeeze-and-excite from a large image to the filters that read it.
Network with_gates_in_filters(const Network& network);

/// Cuts chains of light layers on large images into bands that stay in cache.
Network with_bands(const Network& network, bool is_for_cuda);

/// Makes one product of several that share an input, and slices its result.
Network with_products_merged(const Network& network);

}  // namespace shapejit::graph
