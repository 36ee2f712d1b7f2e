/* A model that clusterjit has exported. Link with libexported and, if it is static, -lm -pthread.
 */
#ifndef CLUSTERJIT_AOT_exported_H_
#define CLUSTERJIT_AOT_exported_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* All exported models share these types. */
#ifndef CLUSTERJIT_AOT_MAX_RANK
#define CLUSTERJIT_AOT_MAX_RANK 12

typedef enum {
  CLUSTERJIT_AOT_OK = 0,
  CLUSTERJIT_AOT_BAD_ARGUMENT = 1,    /* A null pointer, a wrong count, or a bad option. */
  CLUSTERJIT_AOT_BAD_WEIGHTS = 2,     /* The file is missing, truncated, or another export's. */
  CLUSTERJIT_AOT_UNSUPPORTED_CPU = 3, /* The library has no code that this CPU can run. */
  CLUSTERJIT_AOT_BAD_TYPE = 4,
  CLUSTERJIT_AOT_BAD_SHAPE = 5, /* The model rejects it, or the library has no code for it. */
  CLUSTERJIT_AOT_BAD_VALUE = 6, /* An index is out of range. */
  CLUSTERJIT_AOT_BUFFER_TOO_SMALL = 7,
  CLUSTERJIT_AOT_OUT_OF_MEMORY = 8
} clusterjit_aot_status;

/* Filled by a call that fails. Any function takes NULL instead. */
typedef struct {
  clusterjit_aot_status status;
  char message[1020];
} clusterjit_aot_error;

/* Types are numbered as in ONNX's TensorProto, and these are the common ones. An element that is
   narrower than a byte takes one. */
enum {
  CLUSTERJIT_AOT_FLOAT32 = 1,
  CLUSTERJIT_AOT_UINT8 = 2,
  CLUSTERJIT_AOT_INT8 = 3,
  CLUSTERJIT_AOT_UINT16 = 4,
  CLUSTERJIT_AOT_INT16 = 5,
  CLUSTERJIT_AOT_INT32 = 6,
  CLUSTERJIT_AOT_INT64 = 7,
  CLUSTERJIT_AOT_BOOL = 9,
  CLUSTERJIT_AOT_FLOAT16 = 10,
  CLUSTERJIT_AOT_FLOAT64 = 11,
  CLUSTERJIT_AOT_UINT32 = 12,
  CLUSTERJIT_AOT_UINT64 = 13,
  CLUSTERJIT_AOT_BFLOAT16 = 16
};

/* A dense row-major array. */
typedef struct {
  int32_t type;
  int32_t rank;
  int64_t shape[CLUSTERJIT_AOT_MAX_RANK];
  void* data;
  size_t bytes; /* The room at `data`. */
} clusterjit_aot_tensor;

/* An input or output, as the model declares it. The texts are the library's. */
typedef struct {
  const char* name;
  int32_t type;
  int32_t element_bytes;
  int32_t rank;                                   /* -1 if it is not known. */
  int64_t shape[CLUSTERJIT_AOT_MAX_RANK];         /* -1 for an open extent, */
  const char* dim_names[CLUSTERJIT_AOT_MAX_RANK]; /* which may have a name. Never NULL. */
} clusterjit_aot_port;

/* Zero is the default for each. */
typedef struct {
  /* By default, the file beside the library or program. Not used if the weights are embedded. */
  const char* weights_path;
  const char* cpu;     /* One of the exported levels. By default, the best that this CPU runs. */
  int32_t threads;     /* Counting the caller. By default, the physical cores within the quota. */
  int32_t no_spinning; /* Idle workers sleep at once. */
  /* The host's pool, of `threads` threads, in place of the library's. It calls `work` with `job`
     and each index below `count`, in any order, and returns when all the calls have. */
  void (*parallel_for)(void* pool, int count, void (*work)(void* job, int index), void* job);
  void* pool;
  int32_t guard_pages; /* For tests: 1 puts a page that faults after each buffer, 2 before it. */
} clusterjit_aot_options;

#endif

typedef struct exported_model exported_model;

size_t exported_input_count(void);
size_t exported_output_count(void);
/* BAD_ARGUMENT past the last. */
clusterjit_aot_status exported_input(size_t position, clusterjit_aot_port* port);
clusterjit_aot_status exported_output(size_t position, clusterjit_aot_port* port);

/* Maps the weights, whose file must not be written to while it is open. `options` may be NULL. */
clusterjit_aot_status exported_open(const clusterjit_aot_options* options, exported_model** model,
                                    clusterjit_aot_error* error);
/* The level whose code runs. */
const char* exported_cpu(const exported_model* model);

/* Runs the model. Any number of threads may, at once. There is a tensor for each input and output.

   Of an output, the caller sets `data` and `bytes`, and the run sets the type and shape. If `data`
   is NULL the run allocates it, sets `bytes`, and the caller passes it to free(). After
   BUFFER_TOO_SMALL every output has its shape. After any failure nothing is left allocated, and
   the contents of the outputs are unspecified.

   An output may overlap inputs, but not another output. One that is just an input's memory gives
   that input up, so that a scatter or a key-value cache changes in place. */
clusterjit_aot_status exported_run(exported_model* model, const clusterjit_aot_tensor* inputs,
                                   size_t input_count, clusterjit_aot_tensor* outputs,
                                   size_t output_count, clusterjit_aot_error* error);

/* Sets the type, shape and `bytes` that each output of that run would have, and leaves its `data`.
   It computes only what the shapes depend on. */
clusterjit_aot_status exported_output_shapes(exported_model* model,
                                             const clusterjit_aot_tensor* inputs,
                                             size_t input_count, clusterjit_aot_tensor* outputs,
                                             size_t output_count, clusterjit_aot_error* error);

/* Ends the model's threads and frees it. No run may be in flight. NULL is allowed. */
void exported_close(exported_model* model);

#ifdef __cplusplus
}
#endif

#endif
