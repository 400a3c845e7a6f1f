// sampler: turns a language model's logits into tokens, with the same bits on the CPU and on CUDA.
//
// This header is the whole interface, and its manual. Functions and arguments have the names and
// meanings that they have in Python: see docs/api.md and docs/meanings.md.
//
//     int64_t shape[] = {rows, vocabulary};
//     sampler_call *call = sampler_new_call("sample");
//     sampler_set_array(call, "logits", &(sampler_array){logits, SAMPLER_FLOAT32, 2, shape});
//     sampler_set_array(call, "out", &(sampler_array){tokens, SAMPLER_INT64, 1, shape});
//     sampler_set_real(call, "top_p", 0.9);
//     if (sampler_run(call) != SAMPLER_OK) puts(sampler_error());
//     sampler_free_call(call);
//
// Nothing needs setting up. Any number of threads may use the library at once, each with calls of
// its own. Arguments are known by name, so a later release can add some and keep this interface.
#ifndef SAMPLER_H
#define SAMPLER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SAMPLER_API __attribute__((visibility("default")))

// ---- Errors ------------------------------------------------------------------------------------

typedef enum {
    SAMPLER_OK,
    // These two refuse a call before anything is written.
    SAMPLER_WRONG_TYPE,  // an unknown or missing argument, or a wrong kind or dtype
    SAMPLER_WRONG_VALUE, // a wrong value, shape or device, or arguments that do not go together
    // All results are written, and some row was bad. Only for logits on the host, and never where
    // `invalid_token` is set.
    SAMPLER_BAD_ROW,
    SAMPLER_NO_MEMORY,
    SAMPLER_CUDA_ERROR,  // also no driver, no GPU, or a build without CUDA
    SAMPLER_INTERRUPTED, // by the call's interrupt, with its results partly written
} sampler_status;

// Why the last function that failed in this thread did. Valid until the next one fails.
SAMPLER_API const char *sampler_error(void);

// ---- Arrays ------------------------------------------------------------------------------------

typedef enum {
    SAMPLER_FLOAT32,
    SAMPLER_FLOAT16,
    SAMPLER_BFLOAT16,
    SAMPLER_FLOAT64,
    SAMPLER_INT8,
    SAMPLER_INT16,
    SAMPLER_INT32,
    SAMPLER_INT64,
    SAMPLER_UINT8,
    SAMPLER_UINT16,
    SAMPLER_UINT32,
    SAMPLER_UINT64,
    SAMPLER_BOOL, // one byte, true unless 0
} sampler_dtype;

// Such as "float32", and its size in bytes. NULL and 0 for a value that is no dtype.
SAMPLER_API const char *sampler_dtype_name(sampler_dtype dtype);
SAMPLER_API int sampler_dtype_size(sampler_dtype dtype);

typedef enum {
    // A GPU reads such memory in place if CUDA says that it is pinned. If not, it gets a copy, and
    // the array may change as soon as sampler_run returns.
    SAMPLER_HOST,
    SAMPLER_PAGEABLE, // on the host and known not to be pinned, which spares the question
    SAMPLER_DEVICE,
    SAMPLER_MANAGED,
} sampler_memory;

enum { SAMPLER_MAX_NDIM = 64 };

// Fields that are left 0 describe a C-ordered array on the host.
typedef struct {
    void *data; // on a GPU, aligned to its elements; only results are written to
    sampler_dtype dtype;
    int ndim;
    const int64_t *shape;
    const int64_t *strides; // in bytes, of any sign; NULL for C order
    sampler_memory memory;
    int device; // the GPU's number, for SAMPLER_DEVICE and SAMPLER_MANAGED
} sampler_array;

// ---- Calls -------------------------------------------------------------------------------------

// A function and its arguments. It may be run again and again, with any of them set anew.
typedef struct sampler_call sampler_call;

// The function is "sample", "masked_probs", "mask_logits", "softmax", "log_softmax", "logprobs",
// "logprobs_backward", "step", "verify_draft" or "verify_tree". Returns NULL only for lack of
// memory, which every function below then reports.
SAMPLER_API sampler_call *sampler_new_call(const char *function);
SAMPLER_API void sampler_free_call(sampler_call *call);
// Makes the call as good as new, and is quicker than making another.
SAMPLER_API sampler_status sampler_reset_call(sampler_call *call, const char *function);

// Each sets an argument or a result. After a failure here, or an unknown function, the call fails
// with that error until it is reset, so checking sampler_run is enough.
//
// An array's description is copied, but not its data. The caller allocates every result:
//
//     sample                      "out", int32 or int64; and "out_dist" if wanted
//     masked_probs, mask_logits,
//     softmax, log_softmax,
//     logprobs_backward           "out"
//     logprobs                    "logprob", "rank", "kept"; with top_n, "top_ids", "top_logprobs";
//                                 and "entropy" and "out_saved" if wanted
//     step                        "tokens", "entropy", and the others of logprobs
//     verify_draft                "tokens", "count"
//     verify_tree                 "tokens", "count", "nodes"
SAMPLER_API sampler_status sampler_set_array(sampler_call *call, const char *name,
                                             const sampler_array *array);
SAMPLER_API sampler_status sampler_set_real(sampler_call *call, const char *name, double value);
// Also for a real argument, and as 0 or 1 for a flag. A seed's 64 bits may be signed or not.
SAMPLER_API sampler_status sampler_set_integer(sampler_call *call, const char *name, int64_t value);
// For "order".
SAMPLER_API sampler_status sampler_set_text(sampler_call *call, const char *name,
                                            const char *value);
// Back to the default.
SAMPLER_API sampler_status sampler_unset(sampler_call *call, const char *name);

// Work runs where the logits are. A GPU's number here moves the work on host logits to it: they are
// copied there and the results back, and sampler_run waits.
enum { SAMPLER_CPU = -2, SAMPLER_ANY_GPU = -1 }; // the latter is the logits', or the current one
SAMPLER_API sampler_status sampler_set_device(sampler_call *call, int device);
// A cudaStream_t of the GPU that works; without one, the legacy default stream.
SAMPLER_API sampler_status sampler_set_stream(sampler_call *call, void *stream);

// Until the call is reset, values in host arrays are treated as a GPU's are: one that is out of
// range makes its row bad, and does not refuse the call.
SAMPLER_API sampler_status sampler_skip_value_checks(sampler_call *call);

// Between pieces of a long run, each some hundredths of a second, the running thread asks
// `should_stop`. NULL removes it.
SAMPLER_API sampler_status sampler_set_interrupt(sampler_call *call,
                                                 bool (*should_stop)(void *context), void *context);

// Checks the arguments and runs the function. For logits on a GPU it queues the work and returns:
// arrays that the GPU reads in place must then stay as they are until the stream has run. Such a
// call can be captured in a CUDA graph, and never changes the thread's current device.
SAMPLER_API sampler_status sampler_run(sampler_call *call);
// Gives the refusal that sampler_run would, and writes nothing.
SAMPLER_API sampler_status sampler_check(sampler_call *call);

// ---- The machine -------------------------------------------------------------------------------

// Such as "0.2.0".
SAMPLER_API const char *sampler_version(void);

// How many threads may share a batch on the CPU: 1 to 1,024, and at first the usable cores, up
// to 16.
SAMPLER_API sampler_status sampler_set_threads(int count);
SAMPLER_API int sampler_threads(void);

// The instruction set in use: the best, or the one that the environment variable SAMPLER_CPU_ISA
// named at first use. NULL, as a failure, if that is none of the usable ones.
SAMPLER_API const char *sampler_cpu_isa(void);
// For tests and tuning: every set gives the same bits. NULL takes the best.
SAMPLER_API sampler_status sampler_set_cpu_isa(const char *name);
// The usable ones, best first; NULL past the last.
SAMPLER_API const char *sampler_cpu_usable_isa(int index);

// What the kernels were built for, as "sm_80 sm_90 compute_90"; empty without CUDA.
SAMPLER_API const char *sampler_gpu_architectures(void);

typedef struct {
    char name[256];
    int major, minor; // compute capability
    int64_t memory_bytes;
} sampler_gpu_info;

// These start CUDA, as only work on a GPU otherwise does. Finding no GPU is a failure.
SAMPLER_API sampler_status sampler_gpu_count(int *count);
SAMPLER_API sampler_status sampler_gpu_describe(int device, sampler_gpu_info *info);

// ---- For bindings to other languages -----------------------------------------------------------

typedef enum {
    SAMPLER_REAL,    // a number, or an array with one for each row
    SAMPLER_INTEGER, // likewise
    SAMPLER_VECTOR,  // an array with a last axis of its own
    SAMPLER_RESULT,
    SAMPLER_FLAG,  // 0 or 1; this and the next two hold for the whole call
    SAMPLER_COUNT, // an integer
    SAMPLER_TEXT,
} sampler_kind;

typedef enum {
    SAMPLER_POSITIONAL = 1 << 0, // in Python
    SAMPLER_REQUIRED = 1 << 1,
    SAMPLER_FOR_ALL_ROWS = 1 << 2, // one number, or one vector, may serve every row
    SAMPLER_BROADCASTS = 1 << 3,   // an axis of length 1 serves all rows along it
    SAMPLER_BY_SLOT = 1 << 4,      // a table, where "slots" is set
    SAMPLER_BY_POSITION = 1 << 5,  // of a draft, and not by its request
    SAMPLER_EDIT = 1 << 6,         // not for rows of weights
    SAMPLER_PADDED = 1 << 7,       // ids, with -1 for none
    SAMPLER_WRAPS = 1 << 8,        // 64 bits, signed or not
    SAMPLER_RETURNED = 1 << 9,     // a result that Python takes no argument for
    SAMPLER_RANDOM = 1 << 10,      // unless it is its default, any function uses seed and offset
} sampler_trait;

// The library owns these, and may add fields at the end.
typedef struct {
    char name[24]; // passing this very pointer as a name spares a search
    sampler_kind kind;
    unsigned traits;          // of sampler_trait
    unsigned dtypes;          // a bit for each sampler_dtype
    const char *rule;         // for its type; completes "<name> must ..."
    const char *default_text; // as Python spells it
    const char *summary;
} sampler_parameter;

// The functions' names, and each one's arguments and results. NULL past the last. A name that
// starts with an underscore is private to the Python package.
SAMPLER_API const char *sampler_function_at(int index);
SAMPLER_API const sampler_parameter *sampler_parameter_at(const char *function, int index);

// Once the logits and any device are set: the GPU that will work, or SAMPLER_CPU.
SAMPLER_API sampler_status sampler_find_device(sampler_call *call, int *device);

// Checks all but the results and the values in arrays. Until an argument is set or the call runs,
// the three functions below then answer, and sampler_run does not repeat these checks.
SAMPLER_API sampler_status sampler_prepare(sampler_call *call);
// The results that the call writes, in the order that Python returns them; NULL past the last.
// Fills in the dtype, ndim and shape to allocate. The shape is valid until this is next called.
SAMPLER_API const sampler_parameter *sampler_result_at(sampler_call *call, int index,
                                                       sampler_array *result);
// Whether the work is queued into a CUDA graph, and whether sampler_run may take over a few
// microseconds.
SAMPLER_API bool sampler_is_captured(const sampler_call *call);
SAMPLER_API bool sampler_is_slow(const sampler_call *call);
// After sampler_run: whether its queued work still needs an array's memory.
SAMPLER_API bool sampler_uses_in_place(const sampler_call *call, const char *name);

// The rest spares a binding a CUDA runtime of its own. `stream` is a cudaStream_t: 0 and 1 are the
// legacy default stream, and 2 is the thread's own.
typedef struct {
    int device;
    void *stream;
} sampler_queue;

// What kind of memory CUDA knows an address to be, and where the device sees it. Pinned memory is
// SAMPLER_HOST. What CUDA does not know is SAMPLER_PAGEABLE, and is seen at NULL.
SAMPLER_API sampler_status sampler_gpu_locate(int device, const void *pointer,
                                              sampler_memory *memory, void **address);

// In stream order, aligned to 256 bytes, and never NULL, even for 0 bytes. Refused in a capture,
// where the memory would belong to the graph.
SAMPLER_API sampler_status sampler_gpu_allocate(sampler_queue queue, size_t bytes, void **pointer);
// In the order of `queue`, which must come after every use. While that stream is being captured,
// the release is put off until a later call.
SAMPLER_API void sampler_gpu_free(sampler_queue queue, void *pointer);

SAMPLER_API sampler_status sampler_gpu_is_capturing(sampler_queue queue, bool *capturing);
// What is queued on `later` from now on runs after all that `earlier` holds now. Does not wait.
// Both are streams of `later.device`; one stream twice costs nothing, and a stream that is being
// captured is never ordered with one that is not.
SAMPLER_API sampler_status sampler_gpu_order(sampler_queue later, void *earlier);
SAMPLER_API sampler_status sampler_gpu_wait(sampler_queue queue);

// A point in a stream, to learn when an argument's owner may have it back. Not for captures.
typedef struct sampler_mark sampler_mark;
SAMPLER_API sampler_status sampler_gpu_mark(sampler_queue queue, sampler_mark **mark);
// Never waits. Once the stream has passed the mark (or has failed), frees it and returns true.
SAMPLER_API bool sampler_gpu_retire_mark(sampler_mark *mark);

// For tests and tuning, in the whole process, while no call runs: replaces the choices of how to
// launch. Each 0 leaves a choice as it was made.
SAMPLER_API sampler_status sampler_gpu_override_launch(
    int cluster_blocks,    // 1, 2, 4, 8 or 16; capped at what the card can run
    int rows_per_launch,   // splits a job as only huge ones are split
    bool general_only,     // no lean path, and no kernel for the softmax of short rows
    bool edits_in_global); // the table of sparse edits is never kept on chip

#ifdef __cplusplus
}
#endif

#endif
