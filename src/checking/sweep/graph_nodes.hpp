// Each adds one node to a graph: its statement, and what that means.
#pragma once

#include "src/checking/sweep/graph_trial.hpp"

namespace shapejit::sweep {

class GraphNodes : public GraphTrial {
 public:
  using GraphTrial::GraphTrial;

  /// `form` has {0}, {1} and so on for the operands.
  Name elementwise(std::string_view form, const std::vector<Name>& operands);
  Name permute(const Name& x, const Extents& axes);
  /// With the last two axes exchanged.
  Name transpose(const Name& x);
  Name reshape(const Name& x, const Extents& shape);
  Name slice(const Name& x, int64_t axis, int64_t start, int64_t step);
  Name expand(const Name& x, const Extents& shape);
  Name concat(const std::vector<Name>& parts, int64_t axis);

  /// The four are the mean, the variance, the weight and the bias.
  Name batch_norm(const Name& x, const std::array<Name, 4>& of_channels);
  // An empty bias is none.
  Name convolution(const Name& x, const Name& w, const Name& bias, bool is_transposed,
                   int64_t stride, int64_t groups);
  Name linear(const Name& x, const Name& w, const Name& bias);
  Name matmul(const Name& a, const Name& b);
  /// A reduction, normalization, pooling or resizing.
  Name layer(const std::string& operation, const Name& x, const std::string& fields);
  /// The mask is a vector, with an element for each key.
  Name attention(const Name& q, const Name& k, const Name& v, const Name& mask, bool is_causal);
};

}  // namespace shapejit::sweep
