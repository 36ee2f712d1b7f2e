/* Uses two exported models through their C interface, for test_c_interface.py. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "scale.h"
#include "scatter.h"

static clusterjit_aot_error error;

#define EXPECT(condition)                                                      \
  do {                                                                         \
    if (condition) break;                                                      \
    fprintf(stderr, "line %d: %s; %s\n", __LINE__, #condition, error.message); \
    exit(1);                                                                   \
  } while (0)

enum { kLong = 1 << 20 };
static float x[kLong], y[kLong];

static clusterjit_aot_tensor floats(float* data, int64_t count) {
  return (clusterjit_aot_tensor){CLUSTERJIT_AOT_FLOAT32, 1, {count}, data, count * sizeof(float)};
}

static int run_scale(scale_model* model, clusterjit_aot_tensor in, clusterjit_aot_tensor* out) {
  return scale_run(model, &in, 1, out, 1, &error);
}

static void scales(scale_model* model) {
  for (int i = 0; i < kLong; ++i) x[i] = i, y[i] = NAN;
  clusterjit_aot_tensor out = {.data = y, .bytes = sizeof y};
  EXPECT(!run_scale(model, floats(x, kLong), &out) && out.shape[0] == kLong);
  for (int i = 0; i < kLong; ++i) EXPECT(y[i] == 3.0F * (kLong - 1 - i));
}

static void refuses_bad_tensors(scale_model* model) {
  clusterjit_aot_tensor in = floats(x, 8), out = floats(y, 7);
  EXPECT(run_scale(model, in, &out) == CLUSTERJIT_AOT_BUFFER_TOO_SMALL && out.shape[0] == 8);
  EXPECT(strstr(error.message, "'y' needs 32 bytes, but has 28"));
  EXPECT(!scale_output_shapes(model, &in, 1, &out, 1, NULL) && out.bytes == 32);
  in.type = CLUSTERJIT_AOT_INT32;
  EXPECT(run_scale(model, in, &out) == CLUSTERJIT_AOT_BAD_TYPE &&
         strstr(error.message, "int32[8]"));
  in.type = -77;
  EXPECT(run_scale(model, in, &out) == CLUSTERJIT_AOT_BAD_TYPE);
  const int64_t extents[] = {9, -1, INT64_MAX};
  for (int i = 0; i < 3; ++i) {
    in = floats(x, 8), in.shape[0] = extents[i];
    EXPECT(run_scale(model, in, &out) == CLUSTERJIT_AOT_BAD_SHAPE);
  }
  for (in = floats(x, 8), in.rank = -1; in.rank < 100; ++in.rank)
    EXPECT(in.rank == 1 || run_scale(model, in, &out) == CLUSTERJIT_AOT_BAD_SHAPE);
  EXPECT(run_scale(model, floats(NULL, 8), &out) == CLUSTERJIT_AOT_BAD_ARGUMENT);
  EXPECT(run_scale(NULL, floats(x, 8), &out) == CLUSTERJIT_AOT_BAD_ARGUMENT);
  EXPECT(scale_run(model, &in, 0, &out, 1, NULL) == CLUSTERJIT_AOT_BAD_ARGUMENT);
}

static void allocates_or_overlaps(scale_model* model) {
  float values[] = {1, 2, 3, 4, 5};
  clusterjit_aot_tensor out = {0};
  EXPECT(!run_scale(model, floats(values, 5), &out) && out.bytes == 20 && *(float*)out.data == 15);
  free(out.data);
  out = floats(values + 1, 4);
  EXPECT(!run_scale(model, floats(values, 4), &out));
  EXPECT(values[0] == 1 && values[1] == 12 && values[2] == 9 && values[4] == 3);
}

static void scatters(void) {
  scatter_model* model;
  EXPECT(!scatter_open(NULL, &model, &error));
  float data[] = {1, 2, 3, 4}, updates[] = {8, 9}, copy[4], echo[2];
  int64_t at[] = {3, 0};
  const clusterjit_aot_tensor in[] = {
      floats(data, 4), {CLUSTERJIT_AOT_INT64, 1, {2}, at, sizeof at}, floats(updates, 2)};
  clusterjit_aot_tensor out[] = {floats(copy, 4), floats(echo, 2)};
  EXPECT(!scatter_run(model, in, 3, out, 2, &error) && copy[0] == 9 && copy[1] == 2 &&
         data[0] == 1);
  out[0] = floats(data, 4);
  EXPECT(!scatter_run(model, in, 3, out, 2, &error) && !memcmp(data, copy, 16) && echo[1] == 9);
  out[1] = floats(data + 2, 2);
  EXPECT(scatter_run(model, in, 3, out, 2, &error) == CLUSTERJIT_AOT_BAD_ARGUMENT);
  at[0] = 4, out[0].data = out[1].data = NULL;
  EXPECT(scatter_run(model, in, 3, out, 2, &error) == CLUSTERJIT_AOT_BAD_VALUE && !out[0].data);
  scatter_close(model);
}

static void backwards(void* calls, int count, void (*work)(void*, int), void* job) {
  for (*(int*)calls += count; count-- > 0;) work(job, count);
}

int main(void) {
  scale_model* model;
  clusterjit_aot_options options = {.threads = 3};
  EXPECT(!scale_open(&options, &model, &error));
  scales(model);
  refuses_bad_tensors(model);
  allocates_or_overlaps(model);
  scatters();
  int status = 0;
  if (fork() == 0) scales(model), scale_close(model), _exit(0);
  EXPECT(wait(&status) > 0 && status == 0);
  scale_close(model);

  int calls = 0;
  options.parallel_for = backwards, options.pool = &calls;
  EXPECT(!scale_open(&options, &model, &error));
  scales(model);
  EXPECT(calls == 3);
  scale_close(model);

  options.threads = -1;
  EXPECT(scale_open(&options, &model, NULL) == CLUSTERJIT_AOT_BAD_ARGUMENT && model == NULL);
  scale_close(NULL);
  puts("passed");
  return 0;
}
