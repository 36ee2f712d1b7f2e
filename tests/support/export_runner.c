/* Runs an exported library on the tensors of its standard input, for exported.py.

   usage: export_runner LIBRARY NAME GUARD_PAGES THREADS

   A tensor is its struct and then its bytes. It prints a line with the level and the number of
   outputs, and for each run an error's struct and, unless that is set, the outputs. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#include "runtime/standalone/api.h"

static void* find(void* library, const char* name, const char* function) {
  char symbol[256];
  snprintf(symbol, sizeof symbol, "%s_%s", name, function);
  return dlsym(library, symbol);
}

#define CALL(function) ((__typeof__(&exported_##function))find(library, argv[2], #function))

int main(int argc, char** argv) {
  void* library = argc == 5 ? dlopen(argv[1], RTLD_NOW) : NULL;
  if (library == NULL) return fprintf(stderr, "%s\n", dlerror()), 2;
  const clusterjit_aot_options options = {.threads = atoi(argv[4]), .guard_pages = atoi(argv[3])};
  clusterjit_aot_error error = {0};
  exported_model* model;
  if (CALL(open)(&options, &model, &error)) return fprintf(stderr, "%s\n", error.message), 1;
  const size_t input_count = CALL(input_count)(), output_count = CALL(output_count)();
  printf("%s %zu\n", CALL(cpu)(model), output_count);

  clusterjit_aot_tensor* inputs = calloc(input_count + output_count, sizeof *inputs);
  clusterjit_aot_tensor* outputs = inputs + input_count;
  while (getchar() == 'R') {
    for (clusterjit_aot_tensor* x = inputs; x < outputs; ++x) {
      if (fread(x, sizeof *x, 1, stdin) != 1) return 2;
      if (fread(x->data = malloc(x->bytes), 1, x->bytes, stdin) != x->bytes) return 2;
    }
    if (!CALL(output_shapes)(model, inputs, input_count, outputs, output_count, &error)) {
      for (size_t i = 0; i < output_count; ++i) outputs[i].data = malloc(outputs[i].bytes);
      CALL(run)(model, inputs, input_count, outputs, output_count, &error);
    }
    fwrite(&error, sizeof error, 1, stdout);
    for (size_t i = 0; i < output_count && !error.status; ++i) {
      fwrite(&outputs[i], sizeof *outputs, 1, stdout);
      fwrite(outputs[i].data, 1, outputs[i].bytes, stdout);
    }
    for (size_t i = 0; i < input_count + output_count; ++i) {
      free(inputs[i].data);
      inputs[i].data = NULL;
    }
  }
  CALL(close)(model);
  return 0;
}
