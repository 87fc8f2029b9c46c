#pragma once

#include <string>
#include <vector>

#include "jit/x86/isa.hpp"
#include "src/operations/local2d/geometry.hpp"
#include "templates/cpu/local_layer.hpp"

namespace shapejit::local2d {

/// One way to cut a pass into items and register tiles.
struct PatchBlocking {
  int64_t items() const;
  int64_t scratch_floats() const;
  double cycles() const;
  std::string parameters() const;

  Pass pass;
  int64_t groups;
  int64_t lanes;
  LocalLayer layer;
  LocalFunction* generic = nullptr;  ///< The built-in code that it is for, if any.
};

std::vector<PatchBlocking> candidate_blockings(const Geometry& geometry, x86::Isa isa);

/// The best that has built-in code.
PatchBlocking generic_blocking(const Geometry& geometry);

}  // namespace shapejit::local2d
