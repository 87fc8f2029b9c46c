// The C API, for C99 and later. docs/c.md describes it; each call mirrors one of the C++ API.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "shapejit/export.hpp"

#ifdef __cplusplus
extern "C" {
#endif

/// Later releases may add codes.
typedef enum shapejit_status {
  SHAPEJIT_OK = 0,
  SHAPEJIT_INVALID_PROBLEM = 1,
  SHAPEJIT_UNSUPPORTED_PROBLEM = 2,
  SHAPEJIT_INVALID_ARGUMENT = 3,
  SHAPEJIT_TARGET_UNAVAILABLE = 4,
  SHAPEJIT_COMPILE_ERROR = 5,
  SHAPEJIT_DEVICE_ERROR = 6,
  SHAPEJIT_CACHE_MISS = 7,
  SHAPEJIT_OUT_OF_MEMORY = 8,
  SHAPEJIT_OTHER_ERROR = 9,
} shapejit_status;

typedef struct shapejit_runtime shapejit_runtime;
typedef struct shapejit_kernel shapejit_kernel;
typedef struct shapejit_packed shapejit_packed;

/// Zeros mean the defaults. These and all other options also come from the environment.
typedef struct shapejit_options {
  const char* cache_dir;  ///< "" means no disk cache.
  int threads;
} shapejit_options;

/// As shapejit::Quantization, but with no defaults.
typedef struct shapejit_quantization {
  float x_scale;
  int32_t x_zero;
  const float* w_scale;
  float r_scale;
  int32_t r_zero;
  float y_scale;
  int32_t y_zero;
} shapejit_quantization;

/// What a problem does not take stays null. A packed operand takes the place of the plain one.
typedef struct shapejit_operands {
  const void *x, *dy, *w, *a, *b, *bias, *residual;
  const shapejit_packed *packed_w, *packed_a, *packed_b;
  void *y, *c, *dx, *dw;
  const shapejit_quantization* quantization;
  void* workspace;
  size_t workspace_size;
  void* stream;  ///< A CUstream or cudaStream_t.
} shapejit_operands;

/// One operand of shapejit_call_with. It is plain or packed, and else left out. If an
/// expression's operand has the name of another, it is the one that the name means.
typedef struct shapejit_named_operand {
  const char* name;  ///< If null, it is the operand whose index is this one's in its list.
  const void* data;
  const shapejit_packed* packed;
} shapejit_named_operand;

/// Where a kernel's code came from. Later releases may add values.
typedef enum shapejit_kernel_origin {
  SHAPEJIT_ORIGIN_COMPILED = 0,
  SHAPEJIT_ORIGIN_MEMORY = 1,
  SHAPEJIT_ORIGIN_DISK = 2,
  SHAPEJIT_ORIGIN_EMITTED = 3,
} shapejit_kernel_origin;

typedef void (*shapejit_gemm_function)(const void* a, const void* b, void* c);

/// The message of this thread's last call that failed, valid until the next one does.
SHAPEJIT_API const char* shapejit_last_error(void);
SHAPEJIT_API const char* shapejit_version(void);

// A call that makes a handle sets it to null if it fails.

/// `options` may be null.
SHAPEJIT_API shapejit_status shapejit_runtime_create(const shapejit_options* options,
                                                     shapejit_runtime** runtime);
/// A null `target` is "cpu".
SHAPEJIT_API shapejit_status shapejit_compile(const shapejit_runtime* runtime, const char* line,
                                              const char* target, shapejit_kernel** kernel);
/// Gives a stand-in while the specialized one is compiled in the background.
SHAPEJIT_API shapejit_status shapejit_compile_nowait(const shapejit_runtime* runtime,
                                                     const char* line, const char* target,
                                                     shapejit_kernel** kernel);
/// Packs a convolution's w, or the b of a gemm.
SHAPEJIT_API shapejit_status shapejit_pack(const shapejit_kernel* kernel, const void* weights,
                                           void* stream, shapejit_packed** packed);
SHAPEJIT_API shapejit_status shapejit_pack_a(const shapejit_kernel* kernel, const void* a,
                                             void* stream, shapejit_packed** packed);
/// Packs new values into the same memory.
SHAPEJIT_API shapejit_status shapejit_repack(const shapejit_kernel* kernel,
                                             const shapejit_packed* packed, const void* source,
                                             void* stream);
SHAPEJIT_API shapejit_status shapejit_call(const shapejit_kernel* kernel,
                                           const shapejit_operands* operands);
/// Takes `count` operands by name or index. `others` may be null, or have more operands, the
/// quantization, the workspace and the stream.
SHAPEJIT_API shapejit_status shapejit_call_with(const shapejit_kernel* kernel,
                                                const shapejit_named_operand* operands,
                                                size_t count, const shapejit_operands* others);
/// Likewise for a problem with a run-time extent, whose value in this call is `extent`.
SHAPEJIT_API shapejit_status shapejit_call_at(const shapejit_kernel* kernel, int64_t extent,
                                              const shapejit_named_operand* operands, size_t count,
                                              const shapejit_operands* others);
/// The bare function of a small CPU gemm, valid while the kernel lives.
SHAPEJIT_API shapejit_status shapejit_function(const shapejit_kernel* kernel,
                                               shapejit_gemm_function* function);

// For a null handle these give 0 or "". A text lives as long as its handle.

SHAPEJIT_API size_t shapejit_workspace_size(const shapejit_kernel* kernel);
SHAPEJIT_API const char* shapejit_plan(const shapejit_kernel* kernel);
SHAPEJIT_API size_t shapejit_operand_count(const shapejit_kernel* kernel);
/// "" for an index past the last.
SHAPEJIT_API const char* shapejit_operand_name(const shapejit_kernel* kernel, size_t index);
SHAPEJIT_API shapejit_kernel_origin shapejit_origin(const shapejit_kernel* kernel);
SHAPEJIT_API int shapejit_is_generic(const shapejit_kernel* kernel);
SHAPEJIT_API int shapejit_accepts(const shapejit_kernel* kernel, const shapejit_packed* packed);

// Handles may be destroyed in any order, and null ones too.

SHAPEJIT_API void shapejit_runtime_destroy(shapejit_runtime* runtime);
SHAPEJIT_API void shapejit_kernel_destroy(shapejit_kernel* kernel);
SHAPEJIT_API void shapejit_packed_destroy(shapejit_packed* packed);

#ifdef __cplusplus
}
#endif
