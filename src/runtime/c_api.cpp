#include <new>

#include "shapejit/shapejit.h"
#include "shapejit/shapejit.hpp"
#include "src/core/checks.hpp"
#include "src/runtime/sized_call.hpp"

// NOLINTBEGIN(readability-identifier-naming): C's names.
struct shapejit_runtime : shapejit::Runtime {};
struct shapejit_kernel : shapejit::Kernel {};
struct shapejit_packed : shapejit::Packed {};
// NOLINTEND(readability-identifier-naming)

namespace shapejit {
namespace {

/// It shares its text with the exception that was thrown, so keeping it cannot fail.
thread_local std::exception_ptr last_error;

template <class Work>
shapejit_status status_of(const Work& work) noexcept {
  const auto failed = [](shapejit_status status) {
    last_error = std::current_exception();
    return status;
  };
  try {
    work();
    return SHAPEJIT_OK;
  } catch (const InvalidProblem&) {
    return failed(SHAPEJIT_INVALID_PROBLEM);
  } catch (const UnsupportedProblem&) {
    return failed(SHAPEJIT_UNSUPPORTED_PROBLEM);
  } catch (const InvalidArgument&) {
    return failed(SHAPEJIT_INVALID_ARGUMENT);
  } catch (const TargetUnavailable&) {
    return failed(SHAPEJIT_TARGET_UNAVAILABLE);
  } catch (const CompileError&) {
    return failed(SHAPEJIT_COMPILE_ERROR);
  } catch (const DeviceError&) {
    return failed(SHAPEJIT_DEVICE_ERROR);
  } catch (const CacheMiss&) {
    return failed(SHAPEJIT_CACHE_MISS);
  } catch (const std::bad_alloc&) {
    return failed(SHAPEJIT_OUT_OF_MEMORY);
  } catch (const std::exception&) {
    return failed(SHAPEJIT_OTHER_ERROR);
  }
}

template <class T>
T* given(T* pointer, std::string_view name) {
  require<InvalidArgument>(pointer != nullptr, name, "must not be null");
  return pointer;
}

template <class Handle, class Make>
shapejit_status create(Handle** result, std::string_view name, const Make& make) {
  return status_of([&] {
    *given(result, name) = nullptr;
    *result = new Handle{make()};
  });
}

Target target_named(const char* name) {
  return name != nullptr ? Target(name) : Target();
}

Operand either(const void* plain, const Packed* packed, std::string_view name) {
  if (packed == nullptr) return plain;
  require<InvalidArgument>(plain == nullptr, name, "is given both plain and packed");
  return *packed;
}

Quantization quantization_of(const shapejit_quantization* q) {
  if (q == nullptr) return {};
  return {q->x_scale, q->x_zero, q->w_scale, q->r_scale, q->r_zero, q->y_scale, q->y_zero};
}

/// Inlined, since passing the extent would stall on its flag for as long as a small product takes.
[[gnu::always_inline]] inline void call(const shapejit_kernel* kernel,
                                        std::optional<int64_t> extent,
                                        const shapejit_named_operand* operands, size_t count,
                                        const shapejit_operands* others) {
  static constexpr shapejit_operands kNone{};
  const shapejit_operands& op = others != nullptr ? *others : kNone;
  const LoadedKernel& loaded = *LoadedKernel::of(*given(kernel, "kernel"));
  const CallOptions options{{op.workspace, op.workspace_size}, op.stream, extent};
  std::optional<SizedCall> sized;
  if (extent || loaded.sizes) sized.emplace(loaded, options);
  Binder binder(sized ? sized->kernel() : loaded);
  for (size_t i = 0; i < count; ++i) {
    const shapejit_named_operand& one = given(operands, "operands")[i];
    const std::string_view name = one.name != nullptr ? one.name : "";
    binder.bind(name, i, either(one.data, one.packed, name));
  }
  binder.run({.x = op.x,
              .dy = op.dy,
              .w = either(op.w, op.packed_w, "w"),
              .a = either(op.a, op.packed_a, "a"),
              .b = either(op.b, op.packed_b, "b"),
              .bias = op.bias,
              .residual = op.residual,
              .y = op.y,
              .c = op.c,
              .dx = op.dx,
              .dw = op.dw,
              .quantization = quantization_of(op.quantization)},
             sized ? sized->options() : options);
}

}  // namespace
}  // namespace shapejit

using namespace shapejit;

const char* shapejit_last_error() {
  try {
    if (last_error) std::rethrow_exception(last_error);
    return "";
  } catch (const std::exception& error) {
    return error.what();
  }
}

const char* shapejit_version() {
  return version().data();
}

shapejit_status shapejit_runtime_create(const shapejit_options* options,
                                        shapejit_runtime** runtime) {
  return create(runtime, "runtime", [&] {
    RuntimeOptions all;
    if (options != nullptr && options->cache_dir != nullptr) all.cache_dir = options->cache_dir;
    if (options != nullptr && options->threads != 0) all.threads = options->threads;
    return Runtime(all);
  });
}

shapejit_status shapejit_compile(const shapejit_runtime* runtime, const char* line,
                                 const char* target, shapejit_kernel** kernel) {
  return create(kernel, "kernel", [&] {
    return given(runtime, "runtime")->compile(given(line, "line"), target_named(target));
  });
}

shapejit_status shapejit_compile_nowait(const shapejit_runtime* runtime, const char* line,
                                        const char* target, shapejit_kernel** kernel) {
  return create(kernel, "kernel", [&] {
    return given(runtime, "runtime")->compile_nowait(given(line, "line"), target_named(target));
  });
}

shapejit_status shapejit_pack(const shapejit_kernel* kernel, const void* weights, void* stream,
                              shapejit_packed** packed) {
  return create(packed, "packed", [&] { return given(kernel, "kernel")->pack(weights, stream); });
}

shapejit_status shapejit_pack_a(const shapejit_kernel* kernel, const void* a, void* stream,
                                shapejit_packed** packed) {
  return create(packed, "packed", [&] { return given(kernel, "kernel")->pack_a(a, stream); });
}

shapejit_status shapejit_repack(const shapejit_kernel* kernel, const shapejit_packed* packed,
                                const void* source, void* stream) {
  return status_of(
      [&] { given(kernel, "kernel")->repack(*given(packed, "packed"), source, stream); });
}

shapejit_status shapejit_call(const shapejit_kernel* kernel, const shapejit_operands* operands) {
  if (operands == nullptr) return status_of([&] { given(operands, "operands"); });
  return shapejit_call_with(kernel, nullptr, 0, operands);
}

shapejit_status shapejit_call_with(const shapejit_kernel* kernel,
                                   const shapejit_named_operand* operands, size_t count,
                                   const shapejit_operands* others) {
  return status_of([&] { call(kernel, std::nullopt, operands, count, others); });
}

shapejit_status shapejit_call_at(const shapejit_kernel* kernel, int64_t extent,
                                 const shapejit_named_operand* operands, size_t count,
                                 const shapejit_operands* others) {
  return status_of([&] { call(kernel, extent, operands, count, others); });
}

shapejit_status shapejit_function(const shapejit_kernel* kernel, shapejit_gemm_function* function) {
  return status_of([&] {
    *given(function, "function") = nullptr;
    *function = given(kernel, "kernel")->function();
  });
}

size_t shapejit_operand_count(const shapejit_kernel* kernel) {
  return kernel != nullptr ? LoadedKernel::of(*kernel)->request.operands.size() : 0;
}

const char* shapejit_operand_name(const shapejit_kernel* kernel, size_t index) {
  if (index >= shapejit_operand_count(kernel)) return "";
  return LoadedKernel::of(*kernel)->request.operands[index].name.c_str();
}

shapejit_kernel_origin shapejit_origin(const shapejit_kernel* kernel) {
  switch (kernel != nullptr ? kernel->origin() : Origin::compiled) {
    case Origin::memory:
      return SHAPEJIT_ORIGIN_MEMORY;
    case Origin::disk:
      return SHAPEJIT_ORIGIN_DISK;
    case Origin::emitted:
      return SHAPEJIT_ORIGIN_EMITTED;
    case Origin::compiled:
      break;
  }
  return SHAPEJIT_ORIGIN_COMPILED;
}

size_t shapejit_workspace_size(const shapejit_kernel* kernel) {
  return kernel != nullptr ? kernel->workspace_size() : 0;
}

const char* shapejit_plan(const shapejit_kernel* kernel) {
  return kernel != nullptr ? kernel->plan().c_str() : "";
}

int shapejit_is_generic(const shapejit_kernel* kernel) {
  return kernel != nullptr && kernel->is_generic() ? 1 : 0;
}

int shapejit_accepts(const shapejit_kernel* kernel, const shapejit_packed* packed) {
  return kernel != nullptr && packed != nullptr && kernel->accepts(*packed) ? 1 : 0;
}

void shapejit_runtime_destroy(shapejit_runtime* runtime) {
  delete runtime;
}

void shapejit_kernel_destroy(shapejit_kernel* kernel) {
  delete kernel;
}

void shapejit_packed_destroy(shapejit_packed* packed) {
  delete packed;
}
