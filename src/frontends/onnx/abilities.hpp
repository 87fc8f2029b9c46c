// Where a node can run: in a kernel, or on the host while a graph is written.
#pragma once

#include "src/frontends/onnx/model.hpp"

namespace shapejit::onnx {

/// Empty if it has one.
std::string why_no_kernel(const Node& node, bool is_for_cuda);

/// The inputs whose values a node needs to be written: its parameters, and on the host its operands
/// too.
std::vector<const Value*> values_needed_by(const Node& node, bool is_on_host);

/// For each node, whether it follows from shapes, parameters and small constants alone.
std::vector<bool> nodes_on_host(const Model& model);

}  // namespace shapejit::onnx
