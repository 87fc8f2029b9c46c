#pragma once

#include "shapejit/problem.hpp"
#include "src/frontends/python/interpreter.hpp"

namespace shapejit::python {

/// For each, its name, type, shape and strides.
nb::list rows_of(const std::vector<OperandInfo>& operands);

/// The classes that shapejit/_graph.py wraps, and fits arrays to.
void define_graph(nb::module_& module);

}  // namespace shapejit::python
