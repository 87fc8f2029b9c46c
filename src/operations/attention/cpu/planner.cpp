#include "src/operations/attention/cpu/algorithms.hpp"
#include "src/operations/attention/planners.hpp"

namespace shapejit::attention {

std::size_t emit_step(x86::Assembler& a, std::vector<Loop> loops, std::string_view expression,
                      DType x_type) {
  const expression::Program program =
      Expression::parse(expression).program(expression::Dialect::x86_f32);
  const Nest nest{Nest::Kind::copy, std::move(loops), {x_type, DType::f32, DType::f32, DType::f32}};
  return emit_map(a, {.nest = nest, .formula = &program});
}

Plans plan_on_cpu(const Geometry& geometry, x86::Isa isa) {
  constexpr int64_t kWidest = 1024;
  require<UnsupportedProblem>(geometry.op.dtype == DType::f32, "dtype",
                              "the CPU has attention only in f32");
  require<UnsupportedProblem>(geometry.op.width <= kWidest, "width", "the most on the CPU is {}",
                              kWidest);
  Plans plans;
  add_panel_plans(geometry, isa, plans);
  add_dots_plans(geometry, isa, plans);
  return plans;
}

}  // namespace shapejit::attention
