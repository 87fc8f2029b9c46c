#pragma once

#include "src/core/nest_problem.hpp"
#include "src/targets/cpu/model.hpp"

namespace shapejit::cpu {

Plans plan_nest(const NestProblem& problem, x86::Isa isa);

}  // namespace shapejit::cpu
