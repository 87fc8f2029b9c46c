#include "src/local2d/planners.hpp"
namespace shapejit::local2d {
Plans plan_on_cpu(const Geometry&, x86::Isa) {
  throw UnsupportedProblem("operation", "local2d has no kernel for the CPU");
}
}  // namespace shapejit::local2d
