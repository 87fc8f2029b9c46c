#include "src/frontends/python/view.hpp"

#include <algorithm>
#include <cstring>
#include <vector>

#include "src/frontends/python/errors.hpp"

namespace shapejit::python {
namespace {

using namespace nb::literals;

LazyImport as_bits("shapejit._arrays", "as_bits");
LazyImport hides_elements("shapejit._arrays", "hides_elements");
LazyImport is_immutable("shapejit._arrays", "is_immutable");
LazyImport stream_of("shapejit._arrays", "stream_of");

void describe(View& view, const dlpack::Tensor& tensor, const char* name) {
  const int where = tensor.device.device_type;
  const bool on_gpu = where == dlpack::kCuda || where == dlpack::kCudaManaged;
  if (!on_gpu && where != dlpack::kCpu && where != dlpack::kCudaHost)
    refuse<nb::value_error>(name, "is on DLPack's device type {}, not a CPU or CUDA", where);
  if (tensor.dtype.lanes != 1 || tensor.dtype.bits % 8 != 0)
    refuse<nb::type_error>(name, "its elements are vectors, or not whole bytes");
  view.data = static_cast<char*>(tensor.data) + tensor.byte_offset;
  view.type = tensor.dtype;
  view.device = on_gpu ? tensor.device.device_id : -1;
  for (int i = 0; i < tensor.ndim; ++i) {
    int64_t dense = 1;
    for (int j = i + 1; j < tensor.ndim && tensor.strides == nullptr; ++j) dense *= tensor.shape[j];
    view.axes.push_back({tensor.shape[i], tensor.strides != nullptr ? tensor.strides[i] : dense});
  }
}

/// What is known of an array type, whose attributes are too slow to look up at each call.
struct Protocol {
  PyTypeObject* type;
  const dlpack::Exchange* exchange = nullptr;
  PyObject *is_conj = nullptr, *is_neg = nullptr;  // PyTorch's pending operations.
  bool has_mask = false;
};

Protocol protocol_of(nb::handle array) {
  static auto& known = *new std::vector<Protocol>;  // It holds its types alive.
  const auto found = std::ranges::find(known, Py_TYPE(array.ptr()), &Protocol::type);
  if (found != known.end()) return *found;
  const nb::handle type = array.type().inc_ref();
  Protocol protocol{Py_TYPE(array.ptr())};
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") != 0) {
    const auto* table = static_cast<const dlpack::Exchange*>(nb::cast<nb::capsule>(capsule).data());
    while (table != nullptr && table->version.major != 1) table = table->older;
    if (table != nullptr && table->export_borrowed != nullptr) protocol.exchange = table;
  }
  if (nb::hasattr(type, "is_conj") && nb::hasattr(type, "is_neg")) {
    protocol.is_conj = nb::getattr(type, "is_conj").release().ptr();
    protocol.is_neg = nb::getattr(type, "is_neg").release().ptr();
  }
  protocol.has_mask = nb::hasattr(type, "mask") && nb::hasattr(type, "filled");
  return known.emplace_back(protocol);
}

View exchanged(nb::handle array, const char* name, const dlpack::Exchange& exchange) {
  View view;
  dlpack::Tensor tensor;
  if (exchange.export_borrowed(array.ptr(), &tensor) != 0) {
    nb::python_error cause;
    nb::raise_from(cause, PyExc_TypeError, "%s: it has no strided memory to share", name);
  }
  describe(view, tensor, name);
  // A fake tensor, or one whose storage was freed, gives its bare offset. Asking is slow.
  const auto address = reinterpret_cast<std::intptr_t>(view.data);
  if (address >> 40 == 0 && view.axes.count() > 0 && nb::hasattr(array, "storage_offset") &&
      nb::cast<int64_t>(call_method(array, "storage_offset")) * view.itemsize() == address)
    refuse<nb::type_error>(name, "it has no strided memory to share");
  void* stream = nullptr;
  if (view.device >= 0 && exchange.current_stream(dlpack::kCuda, view.device, &stream) != 0)
    throw nb::python_error();
  view.stream = reinterpret_cast<std::uintptr_t>(stream);
  view.owner = nb::borrow(array);
  return view;
}

std::uint8_t code_of(std::string_view format) {
  if (format.starts_with('>') || format.starts_with('!')) {
    const std::uint8_t code = code_of(format.substr(1));
    return code == dlpack::kOpaque ? code : code | dlpack::kByteSwapped;
  }
  if (format.size() > 1 && std::strchr("@=<", format[0]) != nullptr) format.remove_prefix(1);
  if (format.starts_with('Z')) return dlpack::kComplex;
  const auto is_in = [&](const char* letters) {
    return format.size() == 1 && std::strchr(letters, format[0]) != nullptr;
  };
  return is_in("efd")     ? dlpack::kFloat
         : is_in("bhilq") ? dlpack::kInt
         : is_in("BHILQ") ? dlpack::kUInt
         : is_in("?")     ? dlpack::kBool
                          : dlpack::kOpaque;
}

/// A record's format also has its fields' names, between colons.
bool has_objects(std::string_view format) {
  bool in_name = false;
  return std::ranges::any_of(format, [&](char letter) {
    in_name = in_name != (letter == ':');
    return !in_name && letter == 'O';
  });
}

/// Unlike NumPy's DLPack, buffers have always served read-only and byte-swapped arrays.
View buffered(nb::object memory, const char* name) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(memory.ptr(), &buffer, PyBUF_FULL_RO) != 0) throw nb::python_error();
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  if (buffer.suboffsets != nullptr) refuse<nb::type_error>(name, "its rows are behind pointers");
  if (has_objects(buffer.format) || buffer.itemsize < 1 || buffer.itemsize > 16)
    refuse<nb::type_error>(name, "its elements are objects, or not of 1 to 16 bytes");
  View view;
  view.data = static_cast<char*>(buffer.buf);
  view.type = {code_of(buffer.format), static_cast<std::uint8_t>(8 * buffer.itemsize), 1};
  view.read_only = buffer.readonly != 0;
  for (int i = 0; i < buffer.ndim; ++i) {
    if (buffer.shape[i] > 1 && buffer.strides[i] % buffer.itemsize != 0)
      refuse<nb::value_error>(name, "its strides are not whole elements");
    view.axes.push_back({buffer.shape[i], buffer.strides[i] / buffer.itemsize});
  }
  view.owner = std::move(memory);
  return view;
}

/// The capsule is kept as it is, and so releases the array when it goes.
View capsuled(nb::handle array, const char* name, std::optional<std::uintptr_t> stream) {
  View view;
  nb::dict options;
  const int where = nb::cast<int>(nb::int_(call_method(array, "__dlpack_device__")[0]));
  if (where == dlpack::kCuda || where == dlpack::kCudaManaged) {
    view.stream = stream ? *stream : nb::cast<std::uintptr_t>(stream_of(array));
    options["stream"] = std::max<std::uintptr_t>(view.stream, 1);  // 1 is the default stream.
  }
  try {
    view.owner =
        call_method(array, "__dlpack__", "max_version"_a = nb::make_tuple(1, 0), **options);
  } catch (const nb::python_error& error) {
    // That is how the protocol says that a producer has no versions.
    if (!error.matches(PyExc_TypeError)) throw;
    view.owner = call_method(array, "__dlpack__", **options);
  }
  view.read_only = nb::cast<bool>(is_immutable(array));
  const auto capsule = nb::cast<nb::capsule>(view.owner);
  if (PyCapsule_IsValid(capsule.ptr(), "dltensor_versioned") == 0) {
    describe(view, *static_cast<const dlpack::Tensor*>(capsule.data("dltensor")), name);
    return view;
  }
  const auto& given = *static_cast<const dlpack::Versioned*>(capsule.data());
  if (given.version.major != 1)
    refuse<nb::type_error>(name, "it came in version {} of DLPack, not 1", given.version.major);
  describe(view, given.tensor, name);
  // A write to a copy would be lost.
  view.read_only |=
      (given.flags & (dlpack::Versioned::kReadOnly | dlpack::Versioned::kCopied)) != 0;
  return view;
}

/// Whether no byte of the two has the same address modulo `pitch`.
bool are_other_columns(const View& a, const View& b, int64_t pitch) {
  const auto columns = [&](const View& view) {
    Axes inner;
    for (const Axis& axis : view.axes) {
      if (axis.stride * view.itemsize() % pitch != 0) inner.push_back(axis);
    }
    const auto [least, greatest] = inner.reach();
    return std::pair(view.data + least * view.itemsize(), (greatest - least + 1) * view.itemsize());
  };
  const auto [a_start, a_bytes] = columns(a);
  const auto [b_start, b_bytes] = columns(b);
  const int64_t ahead = ((b_start - a_start) % pitch + pitch) % pitch;
  return ahead >= a_bytes && ahead + b_bytes <= pitch;
}

View by_best_protocol(nb::handle array, const char* name, const Protocol& protocol,
                      std::optional<std::uintptr_t> stream) {
  if (protocol.exchange != nullptr) return exchanged(array, name, *protocol.exchange);
  if (PyObject_CheckBuffer(array.ptr()) != 0) {
    if (PyObject* memory = parking_at_exit([&] { return PyMemoryView_FromObject(array.ptr()); }))
      return buffered(nb::steal(memory), name);
    PyErr_Clear();  // NumPy and JAX have buffers for some types and devices only.
    if (const nb::object bits = as_bits(array); !bits.is_none())
      return View::of(bits, name, stream);
  }
  if (!nb::hasattr(array, "__dlpack__"))
    refuse<nb::type_error>(name, "expected an array, got {}", nb::inst_name(array).c_str());
  try {
    return capsuled(array, name, stream);
  } catch (nb::python_error& cause) {
    nb::raise_from(cause, PyExc_TypeError, "%s: its library cannot share it through DLPack", name);
  }
}

}  // namespace

View View::of(nb::handle array, const char* name, std::optional<std::uintptr_t> stream) {
  if (nb::isinstance<View>(array)) return nb::cast<const View&>(array);
  const Protocol protocol = protocol_of(array);
  View view = by_best_protocol(array, name, protocol, stream);
  const auto has = [&](nb::handle method) {
    return method && parking_at_exit([&] { return method(array); }).is(Py_True);
  };
  if (has(protocol.is_neg) || (view.type.code == dlpack::kComplex && has(protocol.is_conj)))
    refuse<nb::value_error>(name, "call resolve_conj() and resolve_neg() on it first");
  if (protocol.has_mask && hides_elements(array).is(Py_True))
    refuse<nb::value_error>(name, "has masked elements, and kernels know no mask; pass filled()");
  view.stream = stream.value_or(view.stream);
  view.is_torch = protocol.is_neg != nullptr;
  return view;
}

bool View::overlaps(const View& other) const {
  const auto starts_before_the_end = [](const View& a, const View& b) {
    return a.data + a.axes.reach().first * a.itemsize() <
           b.data + (b.axes.reach().second + 1) * b.itemsize();
  };
  return starts_before_the_end(*this, other) && starts_before_the_end(other, *this) &&
         axes.count() > 0 && other.axes.count() > 0 &&
         std::ranges::none_of(axes.moving(), [&](const Axis& rows) {
           return are_other_columns(*this, other, std::abs(rows.stride) * itemsize());
         });
}

std::span<const char> View::bytes() const {
  return {data, static_cast<std::size_t>(axes.count() * itemsize())};
}

std::string View::target() const {
  return device < 0 ? "cpu" : fmt::format("cuda:{}", device);
}

std::string name_of(dlpack::Type type) {
  constexpr std::array kNames = {"int", "uint", "float", "opaque", "bfloat", "complex"};
  if (type.code >= dlpack::kByteSwapped) {
    type.code -= dlpack::kByteSwapped;
    return fmt::format("opaque{} (byte-swapped {})", type.bits, name_of(type));
  }
  if (type.code == dlpack::kBool) return "bool";
  if (type.code == dlpack::kE4m3) return "float8_e4m3fn";
  return fmt::format("{}{}", type.code < kNames.size() ? kNames[type.code] : "opaque", type.bits);
}

}  // namespace shapejit::python
