// Request::plans() and generic_plan(), for a problem with a run-time extent.
#pragma once

#include "src/runtime/request.hpp"

namespace shapejit {

Plans varying_plans(const Request& request);
std::unique_ptr<Plan> varying_generic_plan(const Request& request, const Request& exemplar);

}  // namespace shapejit
