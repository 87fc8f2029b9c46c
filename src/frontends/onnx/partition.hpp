#pragma once

#include "src/frontends/onnx/model.hpp"

namespace shapejit::onnx {

/// Which of a model's nodes we take, and why ONNX Runtime keeps the others.
struct Partition {
  Partition(const Model& model, bool is_for_cuda);

  std::string report(const Model& model) const;

  /// No path leaves a region and comes back to it.
  std::vector<std::vector<std::size_t>> regions;
  std::vector<std::string> reasons;  ///< For each node; empty if we take it.
};

}  // namespace shapejit::onnx
