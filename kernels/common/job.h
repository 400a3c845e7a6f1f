// The computing library's whole interface: describe a call as a Job, check it, and run it on the
// CPU or on a GPU.
#ifndef SAMPLER_COMMON_JOB_H
#define SAMPLER_COMMON_JOB_H

#include "../include/sampler.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
    MAX_ROW_LENGTH = 1 << 24,
    JOB_AXES = 4,
    JOB_INLINE_BYTES = 1536,
    IGNORED_LABEL = -100, // as ARG_TOKEN; PyTorch's losses skip it
};

typedef enum {
    PLACE_NONE,   // not given: a number has its default in `scalar`
    PLACE_SCALAR, // one number for every row, in `scalar`
    PLACE_HOST,   // pageable host memory, or any host memory in a CPU job
    PLACE_DEVICE, // memory that the GPU reads in place: device, managed or pinned
    PLACE_INLINE, // in Job.inline_bytes, at the offset `scalar.integer`
} Place;

typedef union {
    double real;
    int64_t integer;
} Number;

// An argument or result: for each row, one number or one vector. Strides count bytes and may be
// zero or negative. Host data may have any alignment; device data is aligned to its element.
typedef struct {
    char *data;
    Number scalar;
    int64_t stride[JOB_AXES]; // along the job's axes
    int64_t step;             // along the vector
    int32_t length;           // of the vector; 1 for a number
    uint8_t dtype;            // a sampler_dtype
    uint8_t place;            // a Place
    bool by_slot;             // axis 0 is indexed with ARG_SLOTS, and has Job.slot_count entries
} Operand;

typedef enum {
    // One real number a row, of any dtype.
    ARG_TEMPERATURE,
    ARG_TOP_P,
    ARG_MIN_P,
    ARG_UNIFORM,
    ARG_SINK,
    ARG_REPETITION_PENALTY,
    ARG_FREQUENCY_PENALTY,
    ARG_PRESENCE_PENALTY,
    // One integer a row, of any integer dtype.
    ARG_TOP_K,
    ARG_SEED,
    ARG_OFFSET,
    ARG_HISTORY_LENGTH,
    ARG_PROMPT_LENGTH,
    ARG_INVALID_TOKEN,
    ARG_TOKEN, // the token that logprobs scores
    ARG_INDICES,
    ARG_SLOTS,
    // One vector a row. Values have any dtype, and ids any integer dtype.
    ARG_LOGITS, // with ARG_INDICES, axis 0 has Job.logit_rows entries
    ARG_BIAS,   // as long as ARG_BIAS_IDS, or without that as long as the row
    ARG_BIAS_IDS,
    ARG_HISTORY,
    ARG_ALLOWED, // 32-bit words, or a boolean for each token
    ARG_ALLOWED_IDS,
    ARG_DRAFT_TOKENS, // a request's K tokens: stride[1] is 0
    ARG_DRAFT_PROBS,  // never read at position K
    // Results.
    OUT_TOKENS,       // int32 or int64, a vector of one token a draw; for verify_draft int64
    OUT_DENSE,        // float32, float16 or bfloat16
    OUT_LOGPROB,      // float32
    OUT_RANK,         // int64
    OUT_COUNT,        // int64: logprobs' `kept`, or verify_draft's `count` with stride[1] 0
    OUT_TOP_IDS,      // int64, a vector of top_n; not given where top_n is 0
    OUT_TOP_LOGPROBS, // float32, likewise
    OPERAND_COUNT,

    FIRST_INTEGER_ARG = ARG_TOP_K,
    FIRST_VECTOR_ARG = ARG_LOGITS,
    FIRST_OUT = OUT_TOKENS,
} OperandId;

typedef enum {
    FUNCTION_SAMPLE, // OUT_TOKENS, OUT_DENSE or both; masked_probs is OUT_DENSE alone
    FUNCTION_MASK_LOGITS,
    FUNCTION_SOFTMAX,
    FUNCTION_LOG_SOFTMAX,
    FUNCTION_LOGPROBS,
    FUNCTION_VERIFY_DRAFT, // exactly two axes: [requests, K + 1]
} Function;

typedef enum { ORDER_JOINT, ORDER_VLLM, ORDER_TRANSFORMERS, ORDER_LLAMA_CPP } Order;

// One call. Output rows are numbered in C order over `shape`. ARG_INDICES needs exactly one axis;
// ARG_SLOTS needs one, or verify_draft's two.
typedef struct {
    uint8_t function; // a Function
    uint8_t order;    // an Order
    bool keep_ties;
    bool from_logits;
    bool seed_per_row; // Philox's lane is 0, not the row's (or request's) number
    int32_t axes;      // 1 to JOB_AXES
    int64_t shape[JOB_AXES];
    int64_t first_lane;  // the number of row 0, where a call is split into several jobs
    uint32_t first_draw; // the number of a row's first token, likewise
    int64_t logit_rows;
    int64_t slot_count;
    Operand operands[OPERAND_COUNT];
    uint64_t *first_bad_row;             // the back end's own
    char inline_bytes[JOB_INLINE_BYTES]; // the GPU back end's own; starts 8-aligned
} Job;

// Sets one row, nothing given, and every default.
void sampler_job_init(Job *job, Function function);

// About how many elements of a row the job reads or writes, to estimate its time by.
int sampler_elements_per_row(const Job *job);

// ---- Faults ------------------------------------------------------------------------------------

typedef enum {
    CAUSE_NONE,
    CAUSE_NOT_FINITE, // NaN or +inf, or a negative weight
    CAUSE_NOTHING_TO_KEEP,
    CAUSE_DRAFT_PROBS,  // NaN, infinite or negative
    CAUSE_OUT_OF_RANGE, // a setting or id that the host could not check
    CAUSE_TOO_FINE,     // for float32, to which wider dtypes are rounded
} Cause;

typedef struct {
    int64_t row; // for verify_draft, request * (K + 1) + position
    Cause cause; // CAUSE_NONE unless a row that needed a token was bad, or any was too fine
} BadRow;

typedef struct {
    OperandId operand;
    int64_t row;       // the output row that would read the value; -1 for a scalar
    int64_t position;  // in the vector; -1 for a number
    Number value;      // real below FIRST_INTEGER_ARG, else integer
    char accepted[96]; // completes "must be ...", for example "in [0, 1]"
} RangeError;

// Checks every setting and id that is a scalar or in PLACE_HOST, and that some row will use.
bool sampler_check_ranges(const Job *job, RangeError *error);

// ---- CPU ---------------------------------------------------------------------------------------

// Call once before any job. `name` forces an instruction set; NULL takes the best. Returns false
// for one that this build or this processor lacks.
bool sampler_cpu_choose_isa(const char *name);
const char *sampler_cpu_isa(void);
// The usable instruction sets, best first; NULL past the last.
const char *sampler_cpu_usable_isa(int index);

void sampler_cpu_set_threads(int count);
int sampler_cpu_threads(void);

// Runs rows [begin, end), or for verify_draft those requests. Safe from many threads at once.
sampler_status sampler_cpu_run(const Job *job, int64_t begin, int64_t end, BadRow *first_bad);

#ifdef __cplusplus
}
#endif

#endif
