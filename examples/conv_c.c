// A convolution through the C API. With all-ones data, each output counts its real taps.
#include <shapejit/shapejit.h>
#include <stdio.h>
#include <stdlib.h>

static float x[64 * 56 * 56], weights[64 * 64 * 3 * 3], y[64 * 56 * 56];

static void check(shapejit_status status) {
  if (status == SHAPEJIT_OK) return;
  fprintf(stderr, "%s\n", shapejit_last_error());
  exit(1);
}

int main(void) {
  for (size_t i = 0; i < sizeof x / sizeof *x; ++i) x[i] = 1;
  for (size_t i = 0; i < sizeof weights / sizeof *weights; ++i) weights[i] = 1;

  shapejit_runtime* jit;
  shapejit_kernel* conv;
  shapejit_packed* w;
  check(shapejit_runtime_create(NULL, &jit));
  check(shapejit_compile(jit, "conv2d x=1x64x56x56 k=64 kernel=3x3 pad=1", "cpu", &conv));
  check(shapejit_pack(conv, weights, NULL, &w));

  const size_t size = shapejit_workspace_size(conv);
  const shapejit_operands operands = {
      .x = x, .packed_w = w, .y = y, .workspace = malloc(size), .workspace_size = size};
  check(shapejit_call(conv, &operands));
  printf("%s: corner %.0f, centre %.0f\n", shapejit_plan(conv), y[0], y[28 * 56 + 28]);

  free(operands.workspace);
  shapejit_packed_destroy(w);
  shapejit_kernel_destroy(conv);
  shapejit_runtime_destroy(jit);
  return 0;
}
