#pragma once

#include <functional>

#include "shapejit/problem.hpp"

namespace shapejit::sweep {

/// Drops fields and lowers numbers, for as long as the problem still `fails`.
Problem shrunk(Problem problem, const std::function<bool(const Problem&)>& fails);

}  // namespace shapejit::sweep
