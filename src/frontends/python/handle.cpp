#include "src/frontends/python/handle.hpp"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <charconv>

#include "src/frontends/python/errors.hpp"

namespace shapejit::python {
namespace {

/// Only CPU kernels have one, and they are done when the call returns.
Workspace workspace_of(const Kernel& kernel) {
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
  bool is_torch() const { return view && view->is_torch; }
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
  Input first, second, bias, residual, w_scale;
  Quantization quantization;
  Stream stream;
};

Handle::Handle(const Problem& problem, Kernel kernel)
    : kernel_(std::move(kernel)),
      expected_(ExpectedOperands::of(problem)),
      device_(device_of(kernel_.target())) {}

void Handle::check(const View& view, const Expected& expected) const {
  if (view.device != device_) {
    refuse<nb::value_error>(expected.name, "is on {}, and the kernel is for {}", view.target(),
                            kernel_.target().name());
  }
  expected.check(view);
}

nb::object Handle::call(nb::handle first, nb::handle second, nb::handle bias, nb::handle residual,
                        nb::handle quantization, nb::handle out, Stream stream) const {
  Inputs inputs;
  inputs.stream = stream;
  const auto take = [&](Input& input, nb::handle array, const char* name,
                        const std::optional<Expected>& expected) {
    if (array.is_none()) return;  // The kernel says if it is missing.
    if (!expected) refuse<nb::type_error>(name, "\"{}\" takes none", kernel_.problem().line());
    check(input.view.emplace(View::of(array, expected->name, inputs.stream)), *expected);
    inputs.stream = input.view->stream;
  };
  const bool is_gemm = kernel_.problem().as<Gemm>() != nullptr;
  if (is_gemm && nb::isinstance<PackedArray>(first)) {
    inputs.first.packed = nb::inst_ptr<PackedArray>(first);
  } else {
    check(inputs.first.view.emplace(View::of(first, expected_.first.name, stream)),
          expected_.first);
    inputs.stream = inputs.first.view->stream;
  }
  if (nb::isinstance<PackedArray>(second)) {
    inputs.second.packed = nb::inst_ptr<PackedArray>(second);
  } else {
    take(inputs.second, second, "w", expected_.second);
  }
  take(inputs.bias, bias, "bias", expected_.bias);
  take(inputs.residual, residual, "residual", expected_.residual);
  if (!quantization.is_none()) {
    if (!expected_.w_scale || !nb::hasattr(quantization, "w_scale"))
      refuse<nb::type_error>("quantization", "must be a Quantization, for an 8-bit problem");
    take(inputs.w_scale, nb::getattr(quantization, "w_scale"), "w_scale", expected_.w_scale);
    inputs.quantization = {number<float>(quantization, "x_scale"),
                           number<std::int32_t>(quantization, "x_zero"),
                           static_cast<const float*>(inputs.w_scale.data()),
                           number<float>(quantization, "r_scale"),
                           number<std::int32_t>(quantization, "r_zero"),
                           number<float>(quantization, "y_scale"),
                           number<std::int32_t>(quantization, "y_zero")};
  }
  Input result;
  if (!out.is_none()) result.view = View::of(out, "out", inputs.stream);
  if (inputs.first.is_torch() || inputs.second.is_torch() || inputs.bias.is_torch() ||
      inputs.residual.is_torch() || result.is_torch()) {
    check_unwatched(first, second, bias, residual, out);
  }
  if (!result.view) return run_into_new(inputs, inputs.first.view ? first : second);
  run(inputs, *result.view);
  return nb::borrow(out);
}

nb::object Handle::run_into_new(const Inputs& inputs, nb::handle like) const {
  const Input& source = inputs.first.view ? inputs.first : inputs.second;
  const Expected& out = expected_.out;
  if (expected_.reads_out || !source.view || out.axes.reach().first < 0)
    refuse<nb::type_error>("out", "\"{}\" needs it", kernel_.problem().line());
  const Axes axes = expected_.out_axes_for(source.view->axes);
  static LazyImport make_fresh("shapejit._arrays", "Fresh");
  const nb::object fresh = make_fresh(like, *source.view, axes.shape(), axes.strides(),
                                      name_of(out.any_of_its_size ? source.view->type : out.type));
  run(inputs, nb::cast<View>(fresh.attr("view")));
  return call_method(fresh, "result");
}

void Handle::run(const Inputs& inputs, const View& out) const {
  check(out, expected_.out);
  if (out.read_only) refuse<nb::value_error>("out", "is read-only");
  for (const Input* input :
       {&inputs.first, &inputs.second, &inputs.bias, &inputs.residual, &inputs.w_scale}) {
    if (!input->view || (input == &inputs.residual && input->data() == out.data)) continue;
    if (out.overlaps(*input->view))
      refuse<nb::value_error>("out", "overlaps an input; only the residual may be the output");
  }

  Operands operands{.bias = inputs.bias.data(),
                    .residual = inputs.residual.data(),
                    .quantization = inputs.quantization};
  const Problem& problem = kernel_.problem();
  if (problem.as<Gemm>() != nullptr) {
    operands.a = inputs.first.operand(), operands.b = inputs.second.operand();
    operands.c = out.data;
  } else if (problem.as<Local2dBackwardData>() != nullptr) {
    operands.dy = inputs.first.data(), operands.w = inputs.second.operand();
    operands.dx = out.data;
  } else if (problem.as<Local2dBackwardWeights>() != nullptr) {
    operands.x = inputs.first.data(), operands.dy = inputs.second.data();
    operands.dw = out.data;
  } else {
    operands.x = inputs.first.data(), operands.w = inputs.second.operand();
    operands.y = out.data;
  }
  const Unlocked unlocked;
  kernel_(operands, {workspace_of(kernel_), pointer_to(inputs.stream.value_or(out.stream))});
}

View Handle::packable(nb::handle array, const Expected& expected, Stream stream) const {
  View view = View::of(array, expected.name, stream);
  if (view.is_torch) check_unwatched(array);
  // A CUDA kernel packs from the host too.
  view.device < 0 ? expected.check(view) : check(view, expected);
  return view;
}

PackedArray Handle::pack(nb::handle weights, Stream stream) const {
  if (!expected_.second) refuse<nb::type_error>("w", "a transpose takes none");
  const View view = packable(weights, *expected_.second, stream);
  const Unlocked unlocked;
  return {kernel_.pack(view.data, pointer_to(view.stream)), false};
}

PackedArray Handle::pack_a(nb::handle a, Stream stream) const {
  const View view = packable(a, expected_.first, stream);
  const Unlocked unlocked;
  return {kernel_.pack_a(view.data, pointer_to(view.stream)), true};
}

void Handle::repack(const PackedArray& packed, nb::handle source, Stream stream) const {
  if (!expected_.second) refuse<nb::type_error>("packed", "a transpose takes none");
  const View view = packable(source, packed.is_a ? expected_.first : *expected_.second, stream);
  const Unlocked unlocked;
  kernel_.repack(packed, view.data, pointer_to(view.stream));
}

}  // namespace shapejit::python
