// Finds a run-time extent by comparing the statements that were written for different shapes.
//
// Nothing is inferred about shapes that were not seen. Each new shape is written out in full, and
// takes a family's graph only if that has the very same statements at some extent.
#pragma once

#include <optional>

#include "src/frontends/onnx/tensors.hpp"

namespace shapejit::onnx {

struct Statements {
  /// From a Writer's text.
  explicit Statements(std::string_view written);

  std::string text() const;

  std::string skeleton;  ///< With @ in the place of each extent.
  Shape extents;
};

class Family {
 public:
  /// Of two with one skeleton, if their extents differ as a run-time extent would make them.
  static std::optional<Family> through(const Statements& earlier, const Statements& typical);

  /// The value of the run-time extent that gives these statements, which have its skeleton.
  std::optional<int64_t> extent_of(const Statements& statements) const;
  std::string text(const std::string& skeleton) const;
  /// Whether an input with 4 or more axes varies along any but its first.
  bool resizes_images() const { return resizes_images_; }

 private:
  struct Extent {
    int64_t slope, offset;
    bool is_implied = false;  ///< By the others of a reshape, so it may follow in any way.
  };

  std::vector<Extent> extents_;
  std::size_t leader_ = 0;  // The one that is the run-time extent itself.
  int64_t typical_ = 0;
  bool resizes_images_ = false;
};

}  // namespace shapejit::onnx
