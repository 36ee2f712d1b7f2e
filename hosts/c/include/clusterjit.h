/* clusterjit's C interface, for C99 and later. clusterjit_cpp.h wraps it for C++.
 *
 * Stability. A program built against this header works with every later library. Later versions add
 * functions, enumerators, and fields at the end of the structs that start with `struct_size`. Zero
 * such a struct, then set `struct_size` to its sizeof.
 *
 * Errors. A function that can fail returns null on success, and otherwise an error that the caller
 * frees. A callback returns null, or an error from clusterjit_error_create() that the library
 * frees. No exception leaves the library.
 *
 * Threads. Any number of threads may use an object at once, except to change options or to free it.
 * Callbacks may be called on any thread, and on several at once.
 *
 * Ownership. Arguments are not kept after a call, except for `user` pointers. The library calls
 * `release`, if there is one, exactly once when it is done with `user`, even if the call that was
 * given it fails. Every function whose name ends in _free takes null too.
 */
#ifndef CLUSTERJIT_H_
#define CLUSTERJIT_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The library ---- */

#define CLUSTERJIT_API_VERSION 2

/* The library's CLUSTERJIT_API_VERSION. A program that uses dlopen() checks that it is no lower
 * than its own. */
int32_t clusterjit_api_version(void);
/* The release, such as "0.1.0". */
const char* clusterjit_version(void);

/* Cancels background compiles, waits for them and flushes the process-wide listeners. Sessions go
 * on working. It runs by itself at exit; call it sooner if your callbacks die sooner. dlclose()
 * does not unload the library. */
void clusterjit_shutdown(void);

/* ---- Errors ---- */

/* Numbered as in gRPC and Abseil. */
enum {
  CLUSTERJIT_CANCELLED = 1,
  CLUSTERJIT_UNKNOWN = 2,
  CLUSTERJIT_INVALID_ARGUMENT = 3, /* A bad model, option or input. */
  CLUSTERJIT_NOT_FOUND = 5,
  CLUSTERJIT_PERMISSION_DENIED = 7,
  CLUSTERJIT_RESOURCE_EXHAUSTED = 8,
  CLUSTERJIT_FAILED_PRECONDITION = 9, /* A miss under cache_only, or a failed check_numerics. */
  CLUSTERJIT_OUT_OF_RANGE = 11,
  CLUSTERJIT_UNIMPLEMENTED = 12,
  CLUSTERJIT_INTERNAL = 13
};

typedef struct clusterjit_error clusterjit_error;

/* Never null. */
clusterjit_error* clusterjit_error_create(int32_t code, const char* message);
/* 0 and "" for null. */
int32_t clusterjit_error_code(const clusterjit_error* error);
const char* clusterjit_error_message(const clusterjit_error* error);
void clusterjit_error_free(clusterjit_error* error);

/* ---- Values ---- */

/* Element types are numbered as in ONNX's TensorProto, whose other real types work too. Those
 * narrower than a byte take a byte each, and a bool is a byte that holds 0 or 1. */
enum {
  CLUSTERJIT_MAP = -2,
  CLUSTERJIT_SEQUENCE = -1,
  CLUSTERJIT_NONE = 0, /* An empty optional, or something that is omitted or not known. */
  CLUSTERJIT_FLOAT32 = 1,
  CLUSTERJIT_UINT8 = 2,
  CLUSTERJIT_INT8 = 3,
  CLUSTERJIT_UINT16 = 4,
  CLUSTERJIT_INT16 = 5,
  CLUSTERJIT_INT32 = 6,
  CLUSTERJIT_INT64 = 7,
  CLUSTERJIT_STRING = 8,
  CLUSTERJIT_BOOL = 9,
  CLUSTERJIT_FLOAT16 = 10,
  CLUSTERJIT_FLOAT64 = 11,
  CLUSTERJIT_UINT32 = 12,
  CLUSTERJIT_UINT64 = 13,
  CLUSTERJIT_BFLOAT16 = 16
};

/* Bytes, which the library's own follow with a null character. */
typedef struct clusterjit_string {
  const char* data;
  size_t size;
} clusterjit_string;

/* A view of a value, which owns nothing. `data` points to a dense, row-major array of:
 *
 *   an element type       those elements
 *   CLUSTERJIT_STRING     clusterjit_string
 *   CLUSTERJIT_SEQUENCE   clusterjit_value, each a tensor or a map; the rank is 1
 *   CLUSTERJIT_MAP        clusterjit_value: the keys, then the values; the shape is {2}
 *
 * The library never writes to an input. */
typedef struct clusterjit_value {
  int32_t type;
  int32_t rank;
  const int64_t* shape;
  void* data;
} clusterjit_value;

/* What is known of an input or output before a run. */
typedef struct clusterjit_value_info {
  const char* name;
  int32_t type;
  int32_t element_type; /* Of the tensor, or of those in the sequence or map. */
  int32_t key_type;     /* Of the map, or of the maps in the sequence. */
  int32_t is_optional;  /* Whether it may be CLUSTERJIT_NONE. An input with a default may. */
  int32_t rank;         /* -1 if it is not known. */
  const int64_t* shape; /* -1 for an extent that is not fixed. */
  const char* const* dimension_names; /* "" where there is none. */
} clusterjit_value_info;

/* ---- Messages ---- */

/* The SDK's .proto files define them. Ignore kinds that you do not know. */
enum {
  CLUSTERJIT_CLUSTERING_EVENT = 1,  /* XlaAutoClusteringActivity */
  CLUSTERJIT_COMPILATION_EVENT = 2, /* XlaJitCompilationActivity */
  CLUSTERJIT_REMARK = 3,            /* XlaOptimizationRemark */
  CLUSTERJIT_CLUSTERING_REPORT = 4, /* ClusteringReport */
  CLUSTERJIT_STATISTICS = 5,        /* SessionStatistics */
  CLUSTERJIT_COMPILE_STARTED = 6    /* CompileStarted */
};

/* Frees a string that a function gave as `clusterjit_string**`. */
void clusterjit_string_free(clusterjit_string* string);

/* A serialized message as one line of protobuf's JSON, for a host that has no protobuf. */
clusterjit_error* clusterjit_message_to_json(int32_t kind, const void* message, size_t size,
                                             clusterjit_string** json);

/* ---- Listeners and the log ---- */

/* It is called with no lock of ours held, and may call the library. Its error becomes a warning. */
typedef struct clusterjit_listener {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  clusterjit_error* (*on_event)(void* user, int32_t kind, const void* message, size_t size);
  /* Optional. Called on removal, when its session closes, and by clusterjit_flush_listeners(). */
  void (*flush)(void* user);
  /* If not 0, on_event also gets CLUSTERJIT_COMPILE_STARTED. */
  int64_t hears_starts;
} clusterjit_listener;

typedef struct clusterjit_registration clusterjit_registration;

/* Hears all sessions. `registration` may be null for a listener that stays. */
clusterjit_error* clusterjit_add_listener(const clusterjit_listener* listener,
                                          clusterjit_registration** registration);
/* Waits for calls on other threads, and removes the listener. */
void clusterjit_registration_free(clusterjit_registration* registration);
void clusterjit_flush_listeners(void);

/* Gets warnings, such as of a damaged cache entry, in place of standard error. */
typedef struct clusterjit_log_sink {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  void (*on_warning)(void* user, const char* message);
} clusterjit_log_sink;

/* For the whole process. Null restores standard error. */
clusterjit_error* clusterjit_set_log_sink(const clusterjit_log_sink* sink);

/* ---- The host's own ops ---- */

/* One call of a shape function or kernel. What it gives is valid until that returns. */
typedef struct clusterjit_call clusterjit_call;

/* Has either a kernel or a decomposition. */
typedef struct clusterjit_op {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  const char* domain;
  const char* name;
  /* Runs between clusters, and writes the outputs' elements. */
  clusterjit_error* (*kernel)(void* user, clusterjit_call* call);
  /* Calls clusterjit_call_set_output() for each output, before each call of the kernel; the inputs'
   * `data` is null. It is also called as the model loads, with trial extents for dimensions that
   * are not fixed, and may fail then. If the shapes depend on the data, leave it out, and set the
   * outputs in the kernel. */
  clusterjit_error* (*shape_function)(void* user, clusterjit_call* call);
  /* An ONNX function of any name, serialized or in ONNX's text syntax. Its nodes replace the op's,
   * so they are fused with their neighbours and enter the cache's fingerprint. */
  const void* decomposition;
  size_t decomposition_size;
} clusterjit_op;

const char* clusterjit_call_node_name(const clusterjit_call* call);
/* The version of the op's domain that the model imports. */
int32_t clusterjit_call_opset(const clusterjit_call* call);
/* A number or string has rank 0, and a list rank 1. Null if the node has no such attribute. */
const clusterjit_value* clusterjit_call_attribute(clusterjit_call* call, const char* name);

size_t clusterjit_call_input_count(const clusterjit_call* call);
size_t clusterjit_call_output_count(const clusterjit_call* call);
/* Never null. One that is omitted, past the end or not yet set is CLUSTERJIT_NONE. */
const clusterjit_value* clusterjit_call_input(const clusterjit_call* call, size_t index);
const clusterjit_value* clusterjit_call_output(const clusterjit_call* call, size_t index);

/* Gives an output its type and shape. In a kernel, it also allocates the elements. */
clusterjit_error* clusterjit_call_set_output(clusterjit_call* call, size_t index, int32_t type,
                                             const int64_t* shape, int32_t rank);
/* In a kernel, copies a string into one element of an output of strings. */
clusterjit_error* clusterjit_call_set_string(clusterjit_call* call, size_t index, size_t element,
                                             const char* data, size_t size);

/* ---- The host's own threads ---- */

typedef struct clusterjit_thread_pool {
  size_t struct_size;
  void* user;
  void (*release)(void* user);
  /* How many calls it can make at once, counting the caller's thread. */
  int32_t threads;
  /* Calls `work` with each index in [0, count), and returns when all calls have. They never wait
   * for one another, so they may run in any order, or all on the calling thread. */
  void (*parallel_for)(void* user, int32_t count, void (*work)(void* job, int32_t index),
                       void* job);
} clusterjit_thread_pool;

/* ---- Options ---- */

/* Sessions and partitions copy them, so they may be changed, reused or freed afterwards. */
typedef struct clusterjit_options clusterjit_options;

/* The defaults, changed by the CLUSTERJIT_FLAGS variable. */
clusterjit_error* clusterjit_options_create(clusterjit_options** options);
void clusterjit_options_free(clusterjit_options* options);

/* By the names that options have everywhere, such as ("threads", "2"). */
clusterjit_error* clusterjit_options_set(clusterjit_options* options, const char* name,
                                         const char* value);
clusterjit_error* clusterjit_options_get(const clusterjit_options* options, const char* name,
                                         clusterjit_string** value);
/* Hears the sessions that are opened with these options, from their first event. */
clusterjit_error* clusterjit_options_add_listener(clusterjit_options* options,
                                                  const clusterjit_listener* listener);
clusterjit_error* clusterjit_options_add_op(clusterjit_options* options, const clusterjit_op* op);
/* Kernels run there, and the library starts no workers. Null goes back to the library's own. */
clusterjit_error* clusterjit_options_set_thread_pool(clusterjit_options* options,
                                                     const clusterjit_thread_pool* pool);

/* ---- Runs ---- */

/* Stops the runs that were given it, present and future, until it is reset. */
typedef struct clusterjit_cancellation clusterjit_cancellation;

clusterjit_error* clusterjit_cancellation_create(clusterjit_cancellation** cancellation);
void clusterjit_cancellation_free(clusterjit_cancellation* cancellation);
/* Safe in a signal handler. */
void clusterjit_cancellation_cancel(clusterjit_cancellation* cancellation);
void clusterjit_cancellation_reset(clusterjit_cancellation* cancellation);

/* Every field but the first is optional. */
typedef struct clusterjit_run_options {
  size_t struct_size;
  /* Ends the run, or its compile, with CLUSTERJIT_CANCELLED. */
  const clusterjit_cancellation* cancellation;
  /* The caller's memory for the outputs, by position. Each is CLUSTERJIT_NONE, or has exactly its
   * output's type and shape. It may overlap an input, but not another output. After a failed run
   * its contents are unspecified. */
  const clusterjit_value* outputs;
  size_t output_count;
  /* Called on the running thread, once for each other output that is a tensor of numbers, when its
   * shape is known. It sets `output->data` to `bytes` bytes, or leaves that to the library. */
  clusterjit_error* (*allocate_output)(void* user, size_t index, size_t bytes,
                                       clusterjit_value* output);
  void* user;
} clusterjit_run_options;

/* A run's outputs. They may be written to, and may outlive their session. */
typedef struct clusterjit_results clusterjit_results;

size_t clusterjit_results_count(const clusterjit_results* results);
/* Null past the end. */
const clusterjit_value* clusterjit_results_value(const clusterjit_results* results, size_t index);
void clusterjit_results_free(clusterjit_results* results);

/* ---- Sessions ---- */

typedef struct clusterjit_session clusterjit_session;

/* The model is binary, or in one of ONNX's text forms. `options` may be null. A file stays mapped,
 * and must not be overwritten in place; bytes are copied. */
clusterjit_error* clusterjit_session_open_file(const char* path, const clusterjit_options* options,
                                               clusterjit_session** session);
clusterjit_error* clusterjit_session_open_bytes(const void* model, size_t size,
                                                const clusterjit_options* options,
                                                clusterjit_session** session);
/* No run may be in flight. Cancels background compiles, and flushes the session's listeners. */
void clusterjit_session_free(clusterjit_session* session);

/* Inputs with a default come last. */
size_t clusterjit_session_input_count(const clusterjit_session* session);
size_t clusterjit_session_output_count(const clusterjit_session* session);
/* Null past the end. Valid as long as the session. */
const clusterjit_value_info* clusterjit_session_input(const clusterjit_session* session,
                                                      size_t index);
const clusterjit_value_info* clusterjit_session_output(const clusterjit_session* session,
                                                       size_t index);
clusterjit_error* clusterjit_session_find_input(const clusterjit_session* session, const char* name,
                                                size_t* index);
clusterjit_error* clusterjit_session_find_output(const clusterjit_session* session,
                                                 const char* name, size_t* index);

/* Reads `inputs` in place, by position; those past `input_count` are CLUSTERJIT_NONE. `run_options`
 * may be null, and so may `results` if the caller has memory for the outputs that it wants. */
clusterjit_error* clusterjit_session_run(const clusterjit_session* session,
                                         const clusterjit_value* inputs, size_t input_count,
                                         const clusterjit_run_options* run_options,
                                         clusterjit_results** results);
/* Waits until no background compile is queued or running. `cancellation` may be null. */
clusterjit_error* clusterjit_session_wait_for_compiles(const clusterjit_session* session,
                                                       const clusterjit_cancellation* cancellation);
/* The serialized CLUSTERJIT_CLUSTERING_REPORT or CLUSTERJIT_STATISTICS. */
clusterjit_error* clusterjit_session_message(const clusterjit_session* session, int32_t kind,
                                             clusterjit_string** message);

/* ---- Language models ---- */

/* Has one sequence's key-value cache, and so serves one thread at a time. */
typedef struct clusterjit_generator clusterjit_generator;

/* Every field but the first may be 0, which gives the likeliest tokens until one of the model's own
 * ends the reply, or its context is full. */
typedef struct clusterjit_generation {
  size_t struct_size;
  int64_t max_new_tokens;
  /* If not null, the tokens that end the reply, in place of the model's own. They are not given. */
  const int64_t* stop;
  size_t stop_count;
  /* Above 0, tokens are drawn at random: from the `top_k` likeliest, and of those from the fewest
   * whose probabilities total `top_p`. */
  double temperature;
  int64_t top_k;
  double top_p;
  uint64_t seed;
} clusterjit_generation;

/* `folder` is from onnxruntime-genai's builder, or has a config.json and a decoder with
 * past_key_values inputs. `options` may be null. */
clusterjit_error* clusterjit_generator_open(const char* folder, const clusterjit_options* options,
                                            clusterjit_generator** generator);
void clusterjit_generator_free(clusterjit_generator* generator);
/* Begins a reply. What its prompt shares with the start of the last prompt and reply is not
 * computed again. `generation` may be null. */
clusterjit_error* clusterjit_generator_start(clusterjit_generator* generator, const int64_t* prompt,
                                             size_t prompt_count,
                                             const clusterjit_generation* generation);
/* Gives the reply's next token, or -1 at its end. After an error it may be called again.
 * `cancellation` may be null. */
clusterjit_error* clusterjit_generator_next(clusterjit_generator* generator,
                                            const clusterjit_cancellation* cancellation,
                                            int64_t* token);

/* ---- Clustering and compiling for a host with its own executor ---- */

/* A model's main graph, cut into clusters and the nodes that are left to the host. No node is
 * simplified away, and unknown ops are left to the host. Bodies of control flow are not entered. */
typedef struct clusterjit_partition clusterjit_partition;

/* A cluster, or one node for the host to run. */
typedef struct clusterjit_step {
  const char* cluster;  /* Its name in events. Null for the host's node. */
  const char* reason;   /* Why the host's node is in no cluster. Null for a cluster. */
  const int32_t* nodes; /* Positions in the graph's list of nodes. */
  size_t node_count;
  /* The values that cross a cluster's border, under the graph's names. It has its own constants. */
  const clusterjit_value_info* const* inputs;
  size_t input_count;
  const clusterjit_value_info* const* outputs;
  size_t output_count;
} clusterjit_step;

/* Clusters the graph, and sends the clustering event. Nothing is compiled yet. */
clusterjit_error* clusterjit_partition_open_file(const char* path,
                                                 const clusterjit_options* options,
                                                 clusterjit_partition** partition);
clusterjit_error* clusterjit_partition_open_bytes(const void* model, size_t size,
                                                  const clusterjit_options* options,
                                                  clusterjit_partition** partition);
void clusterjit_partition_free(clusterjit_partition* partition);

/* Every node is in one step, and producers come first. */
size_t clusterjit_partition_step_count(const clusterjit_partition* partition);
/* Null past the end. Valid as long as the partition. */
const clusterjit_step* clusterjit_partition_step(const clusterjit_partition* partition,
                                                 size_t index);

/* Runs the cluster of that step, after loading or compiling its code if need be. Otherwise as
 * clusterjit_session_run(). */
clusterjit_error* clusterjit_partition_run(const clusterjit_partition* partition, size_t step,
                                           const clusterjit_value* inputs, size_t input_count,
                                           const clusterjit_run_options* run_options,
                                           clusterjit_results** results);
clusterjit_error* clusterjit_partition_message(const clusterjit_partition* partition, int32_t kind,
                                               clusterjit_string** message);

#ifdef __cplusplus
} /* extern "C" */
#endif

#endif /* CLUSTERJIT_H_ */
