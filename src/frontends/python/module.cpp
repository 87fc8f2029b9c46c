// shapejit._core, whose types and documentation are in shapejit/_core.pyi.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <map>

#include "shapejit/shapejit.hpp"
#include "src/core/types.hpp"
#include "src/frontends/python/errors.hpp"
#include "src/frontends/python/graph.hpp"
#include "src/frontends/python/handle.hpp"
#include "src/runtime/origin.hpp"

namespace shapejit::python {
namespace {

using namespace nb::literals;
using WithoutGil = nb::call_guard<Unlocked>;
using Numbers = std::vector<int64_t>;
using Path = std::filesystem::path;

/// Memory for a library that has no mutable arrays of its own.
auto allocate(const View& like, const Numbers& shape, const Numbers& strides,
              const std::string& dtype) {
  dlpack::Type type = like.type;
  for (const Type& other : kTypes)
    type = name_of(dlpack_type(other.dtype)) == dtype ? dlpack_type(other.dtype) : type;
  const int64_t bytes = (Axes::of(shape, strides).reach().second + 1) * type.bits / 8;
  auto buffer = std::make_unique<Buffer>(like.target(), bytes);
  void* const data = buffer->data();
  const nb::capsule owner(buffer.release(),
                          [](void* held) noexcept { delete static_cast<Buffer*>(held); });
  const std::vector<std::size_t> extents(shape.begin(), shape.end());
  return nb::ndarray<nb::array_api>(data, shape.size(), extents.data(), owner, strides.data(), type,
                                    like.device < 0 ? dlpack::kCpu : dlpack::kCuda,
                                    std::max(like.device, 0));
}

void wait_for_stream(const View& view) {
  if (view.device < 0) return;
  thread_local std::map<int, Buffer> bytes;  // Kept, as freeing one waits for the whole device.
  char ignored = 0;
  bytes.try_emplace(view.device, view.target(), 1)
      .first->second.download(&ignored, std::bit_cast<void*>(view.stream));
}

void define_view(nb::module_& module) {
  nb::class_<View>(module, "View")
      .def_static("of", &View::of, "array"_a.none(), "name"_a, "stream"_a = nb::none())
      .def_prop_ro("shape", [](const View& view) { return nb::tuple(nb::cast(view.axes.shape())); })
      .def_prop_ro("strides",
                   [](const View& view) { return nb::tuple(nb::cast(view.axes.strides())); })
      .def_prop_ro("dtype", [](const View& view) { return name_of(view.type); })
      .def_prop_ro("address",
                   [](const View& view) { return reinterpret_cast<std::uintptr_t>(view.data); })
      .def_prop_ro("itemsize", &View::itemsize)
      .def_prop_ro("target", &View::target)
      .def_ro("stream", &View::stream)
      .def_ro("read_only", &View::read_only)
      .def("overlaps", &View::overlaps, "other"_a)
      .def(
          "restrided",
          [](View view, const Numbers& shape, const Numbers& strides, int64_t offset) {
            view.axes = Axes::of(shape, strides);
            view.data += offset * view.itemsize();
            return view;
          },
          "shape"_a, "strides"_a, "offset"_a = 0)
      .def("content", [](const View& view) { return nb::bytes(view.data, view.bytes().size()); })
      .def(
          "holds",
          [](const View& view, const nb::bytes& content) {
            const std::string_view kept(content.c_str(), content.size());
            const Unlocked unlocked;
            return kept == std::string_view(view.data, view.bytes().size());
          },
          "content"_a)
      .def("allocate", allocate, "shape"_a, "strides"_a, "dtype"_a)
      .def("wait_for_stream", wait_for_stream, WithoutGil());
}

void define_kernel(nb::module_& module) {
  nb::class_<PackedArray>(module, "Packed").def_prop_ro("nbytes", &Packed::size);
  nb::class_<Handle>(module, "Kernel")
      .def("__call__", &Handle::call, nb::arg(), nb::arg() = nb::none(), "bias"_a = nb::none(),
           nb::kw_only(), "residual"_a = nb::none(), "quantization"_a = nb::none(),
           "operands"_a = nb::none(), "out"_a = nb::none(), "stream"_a = nb::none())
      .def("pack", &Handle::pack, "w"_a, nb::kw_only(), "stream"_a = nb::none())
      .def("_pack_into", &Handle::pack_into, "memory"_a, "w"_a)
      .def_prop_ro("_packed_size", [](const Handle& self) { return self.kernel().packed_size(); })
      .def("pack_a", &Handle::pack_a, "a"_a, nb::kw_only(), "stream"_a = nb::none())
      .def("repack", &Handle::repack, "packed"_a, "source"_a, nb::kw_only(),
           "stream"_a = nb::none())
      .def(
          "accepts",
          [](const Handle& self, const PackedArray& packed) {
            return self.kernel().accepts(packed);
          },
          "packed"_a)
      .def_prop_ro("problem", [](const Handle& self) { return self.kernel().problem().line(); })
      .def_prop_ro("target", [](const Handle& self) { return self.kernel().target().name(); })
      .def_prop_ro("plan", [](const Handle& self) { return self.kernel().plan(); })
      .def_prop_ro("origin",
                   [](const Handle& self) { return shapejit::name_of(self.kernel().origin()); })
      .def_prop_ro("is_tuned", [](const Handle& self) { return self.kernel().is_tuned(); })
      .def_prop_ro("is_generic", [](const Handle& self) { return self.kernel().is_generic(); })
      .def("__repr__", [](const Handle& self) {
        return fmt::format("<shapejit.Kernel {} on {}>", self.kernel().problem().line(),
                           self.kernel().target().name());
      });
}

void make_runtime(Runtime* memory, const std::optional<Path>& cache_dir,
                  const std::optional<std::vector<Path>>& cache_path,
                  std::optional<bool> fail_on_miss, std::optional<int> threads) {
  RuntimeOptions options{.cache_dir = cache_dir, .cache_path = cache_path, .threads = threads};
  if (fail_on_miss) options.on_miss = *fail_on_miss ? OnMiss::fail : OnMiss::compile;
  new (memory) Runtime(options);
}

nb::dict counters_of(const Runtime& runtime) {
  const Counters counters = runtime.counters();
  nb::dict all;
  all["memory_hits"] = counters.memory_hits;
  all["disk_hits"] = counters.disk_hits;
  all["emitted"] = counters.emitted;
  all["misses"] = counters.misses;
  all["compiled"] = counters.compiled;
  all["generic"] = counters.generic;
  all["failed"] = counters.failed;
  return all;
}

void define_runtime(nb::module_& module) {
  nb::class_<Runtime>(module, "Runtime")
      .def("__init__", make_runtime, "cache_dir"_a = nb::none(), "cache_path"_a = nb::none(),
           "fail_on_miss"_a = nb::none(), "threads"_a = nb::none())
      .def(
          "compile",
          [](const Runtime& self, std::string_view line, std::string_view target, bool wait) {
            return Handle(line,
                          wait ? self.compile(line, target) : self.compile_nowait(line, target));
          },
          "line"_a, "target"_a, "wait"_a, WithoutGil())
      .def(
          "find_or_compile",
          [](const Runtime& self, std::string_view line, std::string_view target) {
            const std::optional<Kernel> cached = self.find(line, target);
            return Handle(line, cached ? *cached : self.compile(line, target));
          },
          "line"_a, "target"_a, WithoutGil())
      .def(
          "tune",
          [](const Runtime& self, std::string_view line, std::string_view target, double seconds) {
            return Handle(line, self.tune(line, target, {.seconds = seconds}));
          },
          "line"_a, "target"_a, "seconds"_a, WithoutGil())
      .def("counters", counters_of);
  module.def(
      "normalized_line", [](std::string_view line) { return Problem(line).normalized().line(); },
      "line"_a);
  module.def(
      "with_epilogue",
      [](std::string_view line, std::string_view expression, std::string_view operands) {
        return Problem(line).with_epilogue(expression, operands).line();
      },
      "line"_a, "expression"_a, "operands"_a);
  module.def(
      "operands_of", [](std::string_view line) { return rows_of(Problem(line).operands()); },
      "line"_a);
  nb::dict names;
  for (const Type& type : kTypes) {
    if (type.encoding != Encoding::opaque)
      names[name_of(dlpack_type(type.dtype)).c_str()] = type.name;
  }
  module.attr("DTYPES") = names;
}

}  // namespace
}  // namespace shapejit::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's.
NB_MODULE(_core, module) {
  using namespace shapejit::python;
  nb::set_leak_warnings(false);
  translate_errors();
  define_view(module);
  define_kernel(module);
  define_runtime(module);
  define_graph(module);
  module.attr("version") = shapejit::version();
}
