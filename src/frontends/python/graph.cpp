#include "src/frontends/python/graph.hpp"

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <bit>

#include "shapejit/graph.hpp"
#include "src/core/types.hpp"
#include "src/frontends/python/errors.hpp"
#include "src/frontends/python/expected.hpp"

namespace shapejit::python {
namespace {

using namespace nb::literals;

void add_constant(Graph& graph, std::string_view name, const View& dense, std::string_view dtype) {
  const auto* type = std::ranges::find(kTypes, dtype, &Type::name);
  if (type == std::end(kTypes)) refuse<nb::type_error>(name, "a constant cannot be {}", dtype);
  graph.constant(name, dense.axes.shape(), type->dtype, dense.data);
}

auto kernels_of(const Graph& graph, std::string_view target, bool fuse) {
  std::vector<std::pair<std::string, std::string>> kernels;
  for (const ManifestRow& row : graph.kernels(target, {fuse}))
    kernels.emplace_back(row.name, row.problem.line());
  return kernels;
}

template <class Pointer>
std::vector<Pointer> pointers_to(const std::vector<std::uintptr_t>& addresses) {
  std::vector<Pointer> pointers(addresses.size());
  std::ranges::transform(addresses, pointers.begin(), std::bit_cast<Pointer, std::uintptr_t>);
  return pointers;
}

void run(const CompiledGraph& graph, const std::vector<std::uintptr_t>& inputs,
         const std::vector<std::uintptr_t>& outputs, std::uintptr_t workspace,
         std::uintptr_t stream) {
  graph(pointers_to<const void*>(inputs), pointers_to<void*>(outputs),
        {{std::bit_cast<void*>(workspace), graph.workspace_size()}, std::bit_cast<void*>(stream)});
}

auto profile(const CompiledGraph& graph, const std::vector<std::uintptr_t>& inputs,
             const std::vector<std::uintptr_t>& outputs) {
  std::vector<std::tuple<std::string, std::string, std::string, double>> rows;
  for (const auto& [name, kernel, seconds] :
       graph.profile(pointers_to<const void*>(inputs), pointers_to<void*>(outputs)))
    rows.emplace_back(name, kernel.problem().line(), kernel.plan(), seconds);
  return rows;
}

void make_weights(Weights* memory, nb::callable read) {
  new (memory)
      Weights([read = std::move(read)](std::string_view name, void* values, std::size_t bytes) {
        parking_at_exit([&] {
          const nb::gil_scoped_acquire locked;
          read(name, nb::steal(PyMemoryView_FromMemory(
                         static_cast<char*>(values), static_cast<Py_ssize_t>(bytes), PyBUF_WRITE)));
        });
      });
}

}  // namespace

nb::list rows_of(const std::vector<OperandInfo>& operands) {
  nb::list rows;
  for (const OperandInfo& operand : operands) {
    rows.append(nb::make_tuple(operand.name, name_of(dlpack_type(operand.dtype)),
                               nb::tuple(nb::cast(operand.shape)),
                               nb::tuple(nb::cast(operand.strides))));
  }
  return rows;
}

void define_graph(nb::module_& module) {
  nb::class_<CompiledGraph>(module, "CompiledGraph")
      .def("run", run, "inputs"_a, "outputs"_a, "workspace"_a, "stream"_a,
           nb::call_guard<Unlocked>())
      .def("profile", profile, "inputs"_a, "outputs"_a, nb::call_guard<Unlocked>())
      .def("at", &CompiledGraph::at, "extent"_a, nb::call_guard<Unlocked>())
      .def_prop_ro("inputs", [](const CompiledGraph& self) { return rows_of(self.inputs()); })
      .def_prop_ro("outputs", [](const CompiledGraph& self) { return rows_of(self.outputs()); })
      .def_prop_ro("workspace_size", &CompiledGraph::workspace_size)
      .def_prop_ro("target", [](const CompiledGraph& self) { return self.target().name(); });
  nb::class_<Weights>(module, "Weights")
      .def("__init__", make_weights, "read"_a)
      .def("refresh", &Weights::refresh, "names"_a, nb::call_guard<Unlocked>());
  nb::class_<Graph>(module, "Graph")
      .def(nb::init<>())
      .def(nb::init<std::string_view, const Weights&>(), "statements"_a, "weights"_a)
      .def(
          "add", [](Graph& self, std::string_view statements) { self.add(statements); },
          "statements"_a)
      .def("constant", add_constant, "name"_a, "dense"_a, "dtype"_a)
      .def("text", &Graph::text)
      .def("kernels", kernels_of, "target"_a, "fuse"_a)
      .def(
          "compile",
          [](const Graph& self, const Runtime& runtime, std::string_view target, bool fuse) {
            return self.compile(runtime, target, {fuse});
          },
          "runtime"_a, "target"_a, "fuse"_a, nb::call_guard<Unlocked>());
}

}  // namespace shapejit::python
