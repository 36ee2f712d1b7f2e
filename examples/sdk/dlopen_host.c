/* host.cc in plain C, loading the library at run time.
 *
 *   dlopen_host ../lib/libclusterjit.so model.onnxtxt CACHE_FOLDER
 */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "clusterjit.h"

/* clang-format off */
#define FUNCTIONS(X) \
  X(api_version) X(error_create) X(error_message) X(message_to_json) X(string_free) \
  X(call_attribute) X(call_input) X(call_output) X(call_set_output) \
  X(options_create) X(options_set) X(options_add_listener) X(options_add_op) X(options_free) \
  X(session_open_file) X(session_run) X(session_free)
/* clang-format on */

#define DECLARE(name) __typeof__(clusterjit_##name)* name;
static struct {
  FUNCTIONS(DECLARE)
} api;

static void fail(const char* message) {
  fprintf(stderr, "dlopen_host: %s\n", message);
  exit(1);
}

static void check(clusterjit_error* error) {
  if (error) fail(api.error_message(error));
}

static void* load(const char* path) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) fail(dlerror());
#define LOAD(name) \
  if (!(*(void**)& api.name = dlsym(library, "clusterjit_" #name))) fail(dlerror());
  FUNCTIONS(LOAD)
  if (api.api_version() < CLUSTERJIT_API_VERSION) fail("the library is older than the header");
  return library;
}

static clusterjit_error* print_compilation(void* stream, int32_t kind, const void* message,
                                           size_t size) {
  if (kind != CLUSTERJIT_COMPILATION_EVENT) return NULL;
  clusterjit_string* json;
  clusterjit_error* error = api.message_to_json(kind, message, size, &json);
  if (error) return error;
  fputs(strstr(json->data, "\"usedPersistentCache\":true") ? "cache hit\n" : "compiled\n", stream);
  api.string_free(json);
  return NULL;
}

static clusterjit_error* rotate_shape(void* user, clusterjit_call* call) {
  const clusterjit_value* x = api.call_input(call, 0);
  const clusterjit_value* by = api.call_attribute(call, "by");
  (void)user;
  if (x->type != CLUSTERJIT_FLOAT32 || x->rank != 1 || !by || by->type != CLUSTERJIT_INT64 ||
      by->rank != 0) {
    return api.error_create(CLUSTERJIT_INVALID_ARGUMENT, "it takes floats and an integer 'by'");
  }
  return api.call_set_output(call, 0, x->type, x->shape, x->rank);
}

static clusterjit_error* rotate(void* user, clusterjit_call* call) {
  const float* x = api.call_input(call, 0)->data;
  float* y = api.call_output(call, 0)->data;
  const int64_t size = api.call_input(call, 0)->shape[0];
  const int64_t by = *(const int64_t*)api.call_attribute(call, "by")->data;
  (void)user;
  for (int64_t i = 0; i < size; ++i) y[i] = x[(i + by % size + size) % size];
  return NULL;
}

int main(int argc, char** argv) {
  if (argc != 4) {
    fputs("usage: dlopen_host LIBRARY MODEL CACHE_FOLDER\n", stderr);
    return 2;
  }
  void* library = load(argv[1]);

  static const char cube[] = "Cube (x) => (y) { s = Mul(x, x) y = Mul(s, x) }";
  const clusterjit_listener listener = {
      .struct_size = sizeof(listener), .user = stdout, .on_event = print_compilation};
  const clusterjit_op by_kernel = {.struct_size = sizeof(by_kernel),
                                   .domain = "com.example",
                                   .name = "Rotate",
                                   .kernel = rotate,
                                   .shape_function = rotate_shape};
  const clusterjit_op by_decomposition = {.struct_size = sizeof(by_decomposition),
                                          .domain = "com.example",
                                          .name = "Cube",
                                          .decomposition = cube,
                                          .decomposition_size = strlen(cube)};
  clusterjit_options* options;
  clusterjit_session* session;
  check(api.options_create(&options));
  check(api.options_set(options, "cache_dir", argv[3]));
  check(api.options_add_listener(options, &listener));
  check(api.options_add_op(options, &by_kernel));
  check(api.options_add_op(options, &by_decomposition));
  check(api.session_open_file(argv[2], options, &session));
  api.options_free(options);

  /* The compiled code reads x and writes y where they are. */
  float x[4] = {1, 2, 3, 4}, y[4];
  const int64_t shape[] = {4};
  const clusterjit_value input = {CLUSTERJIT_FLOAT32, 1, shape, x};
  const clusterjit_value output = {CLUSTERJIT_FLOAT32, 1, shape, y};
  const clusterjit_run_options run = {
      .struct_size = sizeof(run), .outputs = &output, .output_count = 1};
  check(api.session_run(session, &input, 1, &run, NULL));
  printf("y = %g %g %g %g\n", y[0], y[1], y[2], y[3]);

  api.session_free(session);
  dlclose(library);
  return 0;
}
