#include "src/frontends/python/handle.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <charconv>

#include "src/core/call.hpp"
#include "src/frontends/python/errors.hpp"

namespace shapejit::python {
namespace {

/// A CPU kernel is done when the call returns. A CUDA kernel is not, and borrows its own.
Workspace workspace_of(const Kernel& kernel) {
  if (kernel.workspace_size() == 0 || kernel.target().is_cuda()) return {};
  thread_local Buffer scratch;
  if (scratch.size() < kernel.workspace_size()) scratch = kernel.make_workspace();
  return scratch;
}

void* pointer_to(std::uintptr_t stream) {
  return std::bit_cast<void*>(stream);
}

int device_of(const Target& target) {
  const std::string name = target.name();
  int device = target.is_cuda() ? 0 : -1;  // As it stays for an architecture that is absent.
  if (target.is_cuda()) std::from_chars(&name[name.find(':') + 1], &name[name.size()], device);
  return device;
}

/// Raises if PyTorch is tracing, or an operand has a tangent: either would miss the kernel's work.
template <class... Operands>
void check_unwatched(const Operands&... operands) {
  static LazyImport may_be_watched("shapejit._tracing", "may_be_watched");
  static LazyImport check_handle("shapejit._tracing", "check_handle");
  if (may_be_watched().is(Py_True)) check_handle(operands...);
}

/// An operand of one call: an array, a Packed, or neither.
struct Input {
  const void* data() const { return view ? view->data : nullptr; }
  Operand operand() const { return packed != nullptr ? Operand(*packed) : Operand(data()); }

  std::optional<View> view;
  const Packed* packed = nullptr;
};

template <class T>
T number(nb::handle quantization, const char* name) {
  T value{};
  if (!nb::try_cast(quantization.attr(name), value))
    refuse<nb::type_error>(name, "expected {}", std::is_integral_v<T> ? "an integer" : "a number");
  return value;
}

}  // namespace

struct Handle::Inputs {
  std::array<Input, Call::kMostOperands> rows;
  Quantization quantization;
  Stream stream;
  bool has_tensor = false;  ///< Of PyTorch's.
};

Handle::Handle(const Problem& problem, Kernel kernel)
    : kernel_(std::move(kernel)), expected_(problem), device_(device_of(kernel_.target())) {
  const std::string_view name = problem.varying_extent();
  if (name.empty()) return;
  varying_ = problem;
  sized_by_.row = name == "keys" || problem.as<Gather>() != nullptr ? 1 : 0;
  if (name == "m") sized_by_.axis = static_cast<int>(expected_.rows[0].axes.shape().size()) - 2;
  if (name == "queries" || name == "keys") sized_by_.axis = 2;
  if (name == "w") sized_by_.axis = 3;
  std::from_chars(name.begin(), name.end(), sized_by_.axis);
}

std::shared_ptr<const Handle> Handle::sized_for(const View& given) const {
  const Problem& problem = varying_.value();
  const int64_t typical = problem.typical_extent();
  const Axes& axes = expected_.rows[sized_by_.row].axes;
  const bool is_broadcast = axes.begin()[sized_by_.axis].stride == 0;
  // An array may leave out the other axes that the problem broadcasts.
  const auto counted = [&](const Axes& all) {
    return is_broadcast || all.count() == 0 ? all.count() : all.moving().count();
  };
  const int64_t each = counted(axes) / typical;
  const int64_t count = counted(given.axes);
  // An array that suits no extent is then refused as at the typical one.
  const int64_t extent = count % each == 0 ? count / each : typical;
  if (!last_sized_ || last_sized_->extent_ != extent) {
    auto sized = std::make_shared<Handle>(problem.at(extent), kernel_);
    sized->extent_ = extent;
    last_sized_ = std::move(sized);
  }
  return last_sized_;
}

void Handle::check(const View& view, const Expected& expected) const {
  if (view.device != device_) {
    refuse<nb::value_error>(expected.name, "is on {}, and the kernel is for {}", view.target(),
                            kernel_.target().name());
  }
  expected.check(view);
}

void Handle::take(nb::handle array, int row, const char* name, Inputs& inputs) const {
  if (array.is_none() && row != 0) return;  // The kernel says if it is missing.
  if (row == ExpectedOperands::kAbsent)
    refuse<nb::type_error>(name, "\"{}\" takes none", kernel_.problem().line());
  const Expected& expected = expected_.rows[row];
  if (expected.role == Role::input && nb::isinstance<PackedArray>(array)) {
    inputs.rows[row].packed = nb::inst_ptr<PackedArray>(array);
    return;
  }
  const View& view =
      inputs.rows[row].view.emplace(View::of(array, expected.name.c_str(), inputs.stream));
  check(view, expected);
  inputs.stream = view.stream;
  inputs.has_tensor = inputs.has_tensor || view.is_torch;
}

void Handle::take_quantization(nb::handle quantization, Inputs& inputs) const {
  if (expected_.w_scale == ExpectedOperands::kAbsent || !nb::hasattr(quantization, "w_scale"))
    refuse<nb::type_error>("quantization", "must be a Quantization, for an 8-bit problem");
  take(nb::getattr(quantization, "w_scale"), expected_.w_scale, "w_scale", inputs);
  inputs.quantization = {.x_scale = number<float>(quantization, "x_scale"),
                         .x_zero = number<std::int32_t>(quantization, "x_zero"),
                         .r_scale = number<float>(quantization, "r_scale"),
                         .r_zero = number<std::int32_t>(quantization, "r_zero"),
                         .y_scale = number<float>(quantization, "y_scale"),
                         .y_zero = number<std::int32_t>(quantization, "y_zero")};
}

void Handle::take_named(nb::handle operands, nb::handle like, Inputs& inputs) const {
  if (!nb::isinstance<nb::dict>(operands))
    refuse<nb::type_error>("operands", "expected a dict of names and arrays, got {}",
                           nb::inst_name(operands).c_str());
  for (const auto [key, array] : nb::borrow<nb::dict>(operands)) {
    const nb::str name(key);
    const int row = expected_.find(name.c_str());
    if (row != ExpectedOperands::kAbsent && inputs.rows[row].view)
      refuse<nb::value_error>(name.c_str(), "is given twice; letter case makes no difference");
    if (row == ExpectedOperands::kAbsent ||
        !(nb::isinstance<nb::float_>(array) || nb::isinstance<nb::int_>(array))) {
      take(array, row, name.c_str(), inputs);
      continue;
    }
    static LazyImport scalar_like("shapejit._arrays", "scalar_like");
    take(scalar_like(like, array, name_of(expected_.rows[row].type)), row, name.c_str(), inputs);
  }
}

nb::object Handle::call(nb::handle first, nb::handle second, nb::handle bias, nb::handle residual,
                        nb::handle quantization, nb::handle operands, nb::handle out,
                        Stream stream) const {
  if (varying_) {
    return sized_for(View::of(sized_by_.row == 0 ? first : second,
                              expected_.rows[sized_by_.row].name.c_str(), stream))
        ->call(first, second, bias, residual, quantization, operands, out, stream);
  }
  Inputs inputs;
  inputs.stream = stream;
  take(first, 0, "x", inputs);
  take(second, expected_.second, "w", inputs);
  take(bias, expected_.bias, "bias", inputs);
  take(residual, expected_.residual, "residual", inputs);
  if (!quantization.is_none()) take_quantization(quantization, inputs);
  const nb::handle like = inputs.rows[0].view ? first : second;
  if (!operands.is_none()) take_named(operands, like, inputs);
  std::optional<View> result;
  if (!out.is_none()) result = View::of(out, "out", inputs.stream);
  if (inputs.has_tensor || (result && result->is_torch))
    check_unwatched(first, second, bias, residual, operands, out);
  if (!result) return run_into_new(inputs, like);
  run(inputs, *result);
  return nb::borrow(out);
}

nb::object Handle::run_into_new(const Inputs& inputs, nb::handle like) const {
  const Input& source = inputs.rows[inputs.rows[0].view ? 0 : 1];
  const Expected& out = expected_.rows[expected_.out];
  if (out.is_read || !source.view || out.axes.reach().first < 0)
    refuse<nb::type_error>("out", "\"{}\" needs it", kernel_.problem().line());
  const Axes axes = expected_.out_axes_for(source.view->axes);
  static LazyImport make_fresh("shapejit._arrays", "Fresh");
  const nb::object fresh = make_fresh(like, *source.view, axes.shape(), axes.strides(),
                                      name_of(out.any_of_its_size ? source.view->type : out.type));
  run(inputs, nb::cast<View>(fresh.attr("view")));
  return call_method(fresh, "result");
}

void Handle::run(const Inputs& inputs, const View& out) const {
  check(out, expected_.rows[expected_.out]);
  if (out.read_only) refuse<nb::value_error>("out", "is read-only");
  Operands operands{.quantization = inputs.quantization};
  operands.named.resize(expected_.rows.size());
  for (std::size_t row = 0; row < expected_.rows.size(); ++row) {
    const Input& input = inputs.rows[row];
    operands.named[row].operand = input.operand();
    if (!input.view) continue;
    if (expected_.rows[row].is_like_output && input.data() == out.data &&
        input.view->itemsize() == out.itemsize())
      continue;
    if (out.overlaps(*input.view)) {
      refuse<nb::value_error>("out",
                              "overlaps an input; only the residual, or an operand that is laid "
                              "out like the output, may be the output");
    }
  }
  operands.named[expected_.out].operand = out.data;
  const Unlocked unlocked;
  kernel_(operands,
          {workspace_of(kernel_), pointer_to(inputs.stream.value_or(out.stream)), extent_});
}

View Handle::packable(nb::handle array, int row, Stream stream) const {
  if (row == ExpectedOperands::kAbsent)
    refuse<nb::type_error>("w", "\"{}\" takes none", kernel_.problem().line());
  const Expected& expected = expected_.rows[row];
  View view = View::of(array, expected.name.c_str(), stream);
  if (view.is_torch) check_unwatched(array);
  // A CUDA kernel packs from the host too.
  view.device < 0 ? expected.check(view) : check(view, expected);
  return view;
}

PackedArray Handle::pack(nb::handle weights, Stream stream) const {
  const View view = packable(weights, expected_.second, stream);
  const Unlocked unlocked;
  return {kernel_.pack(view.data, pointer_to(view.stream)), false};
}

PackedArray Handle::pack_into(nb::handle memory, nb::handle weights) const {
  const View view = packable(weights, expected_.second, {});
  void* const to = View::of(memory, "memory", view.stream).data;
  const Unlocked unlocked;
  return {kernel_.pack_into(to, view.data, pointer_to(view.stream)), false};
}

PackedArray Handle::pack_a(nb::handle a, Stream stream) const {
  const View view = packable(a, 0, stream);
  const Unlocked unlocked;
  return {kernel_.pack_a(view.data, pointer_to(view.stream)), true};
}

void Handle::repack(const PackedArray& packed, nb::handle source, Stream stream) const {
  const View view = packable(source, packed.is_a ? 0 : expected_.second, stream);
  const Unlocked unlocked;
  kernel_.repack(packed, view.data, pointer_to(view.stream));
}

}  // namespace shapejit::python
