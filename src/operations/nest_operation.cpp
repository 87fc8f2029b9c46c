#include "src/operations/nest_operation.hpp"

#include "src/targets/cpu/nest/planner.hpp"
#include "src/targets/gpu/nest/planner.hpp"

namespace shapejit {
namespace {

void check_operand_types(const NestProblem& problem) {
  require<UnsupportedProblem>(std::ranges::count(problem.nest.types, DType::f64) == 0, "operands",
                              "this operation has no kernel for f64");
}

}  // namespace

Plans plan_nest(const NestProblem& problem, const Machine& machine) {
  check_operand_types(problem);
  return machine.is_cuda() ? gpu::plan_nest(problem, machine)
                           : cpu::plan_nest(problem, machine.isa());
}

std::unique_ptr<Plan> plan_generic_nest(const NestProblem& problem, const Machine& machine) {
  check_operand_types(problem);
  return machine.is_cuda() ? gpu::plan_generic_nest(problem, machine) : nullptr;
}

std::unique_ptr<Plan> plan_varying_nest(const RunTimeExtent& extent,
                                        const std::function<NestProblem(int64_t)>& problem_at,
                                        const Machine& machine) {
  check_operand_types(problem_at(extent.typical));
  return gpu::plan_varying_nest(extent, problem_at, machine);
}

std::vector<bool> reduced_axes(const std::vector<int64_t>& shape,
                               const std::vector<int64_t>& axes) {
  return listed_axes("axes", axes.empty() ? std::vector<int64_t>{-1} : axes, shape.size());
}

std::vector<int64_t> normal_axes(const std::vector<int64_t>& shape,
                                 const std::vector<int64_t>& axes) {
  std::vector<int64_t> list = list_of_axes(reduced_axes(shape, axes));
  if (list.front() == std::ssize(shape) - 1) list.clear();
  return list;
}

void check_nest_type(std::string_view field, DType dtype, bool takes_bytes) {
  check_enum(field, dtype);
  const Type& type = type_of(dtype);
  require(type.is_float() ? type.bits <= 32 : takes_bytes && type.is_quantized(), field,
          "expected {}, got {}", takes_bytes ? "f32, f16, bf16, s8 or u8" : "f32, f16 or bf16",
          type.name);
}

}  // namespace shapejit
