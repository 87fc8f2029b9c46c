#pragma once

#include <deque>
#include <map>

#include "shapejit/graph.hpp"
#include "src/frontends/onnx/statements.hpp"

namespace shapejit::onnx {

/// The compiled graphs of one region, which share its weights. The first shapes get exact kernels.
/// Once an extent has been seen to change, one graph serves all of its values.
class Graphs {
 public:
  Graphs(Runtime runtime, const Target& target, Weights weights)
      : runtime_(std::move(runtime)), target_(target), weights_(std::move(weights)) {}

  CompiledGraph of(const Statements& statements);

 private:
  /// Those of one skeleton, with the latest first.
  struct Alike {
    std::deque<std::pair<Statements, CompiledGraph>> exact;
    std::deque<std::pair<Family, CompiledGraph>> families;
    bool has_tried_a_family = false;
  };

  std::optional<Family> family_for(const Statements& statements, const Alike& alike) const;
  CompiledGraph compiled(const std::string& text) const {
    return Graph(text, weights_).compile(runtime_, target_);
  }

  Runtime runtime_;
  Target target_;
  Weights weights_;
  std::map<std::string, Alike> by_skeleton_;
};

}  // namespace shapejit::onnx
