// A checked call as the back ends take it. It holds only the operands that were given.
#ifndef SAMPLER_COMMON_JOB_H
#define SAMPLER_COMMON_JOB_H

#include "operands.h"
#include "portable.h"

#include <float.h>

enum {
    MAX_ROW_LENGTH = 1 << 24,
    JOB_AXES = 4,
    JOB_WORDS = 256, // as many as a byte can number
};

typedef enum {
    PLACE_HOST,   // pageable host memory, or any host memory in a CPU job
    PLACE_DEVICE, // memory that the GPU reads in place: device, managed or pinned
    PLACE_INLINE, // in the job's own words
} Place;

typedef union {
    double real;
    int64_t integer;
} Number;

// One number for every row.
typedef struct MAY_ALIAS {
    Number number;
    int64_t id;
} Scalar;

// For each row, one number or one vector. Strides count bytes and may be zero or negative. Host
// data may have any alignment; device data is aligned to its element.
typedef struct MAY_ALIAS {
    union {
        char *data;
        int64_t offset; // for PLACE_INLINE, from the start of the words
    };
    int64_t step;   // along the vector
    int32_t length; // of the vector; 1 for a number
    uint8_t id;
    uint8_t dtype;            // a sampler_dtype
    uint8_t place;            // a Place
    bool by_slot;             // axis 0 is indexed with ARG_SLOTS, and has Job.slot_count entries
    int64_t stride[JOB_AXES]; // a job stores only those of its own axes
} Operand;

enum {
    SCALAR_WORDS = sizeof(Scalar) / sizeof(uint64_t),
    OPERAND_HEAD_WORDS = offsetof(Operand, stride) / sizeof(uint64_t),
    // Before it stands the head of an operand that is all zeros, for those that were not given.
    FIRST_SCALAR_WORD = OPERAND_HEAD_WORDS,
};

// Output rows are numbered in C order over `shape`. A verifier has exactly the two axes
// [requests, nodes], and a job with ARG_INDICES or ARG_SLOTS otherwise has one.
typedef struct {
    uint8_t function; // a Function
    uint8_t order;    // an Order
    bool keep_ties;
    bool from_logits;
    bool seed_per_row;      // so a draw does not depend on the row's (or request's) number
    bool races;             // its one draw a row is a race, and not a walk in id order
    bool takes_fingerprint; // as each row's offset
    bool raw;               // a step scores the row as it is, with no setting
    uint8_t axes;           // 1 to JOB_AXES
    // The words hold scalars, then arrays, then on a GPU the data of small host arrays.
    uint16_t first_array_word;
    uint16_t first_data_word;
    int32_t row_length;
    int32_t elements_per_row; // about how many are read or written, to estimate the time by
    // Where a call is split into several jobs: the number of row 0, and of a row's first draw.
    uint32_t first_draw;
    int64_t first_row;
    int64_t shape[JOB_AXES];
    int64_t logit_rows; // along axis 0, for ARG_INDICES
    int64_t slot_count;
    uint64_t *first_bad_row;        // the back end's own
    uint8_t word_of[OPERAND_COUNT]; // where each operand starts, or 0
    uint64_t words[JOB_WORDS];
} Job;

typedef enum {
    CAUSE_NONE,
    CAUSE_NOT_FINITE, // NaN or +inf, or a negative weight
    CAUSE_NOTHING_TO_KEEP,
    CAUSE_DRAFT_PROBS,  // NaN, infinite or negative
    CAUSE_OUT_OF_RANGE, // a setting or id that the host could not check
    CAUSE_TOO_FINE,     // for float32, to which wider dtypes are rounded
} Cause;

typedef struct {
    int64_t row; // for a verifier, request * nodes + node
    Cause cause; // CAUSE_NONE unless a row that needed a token was bad, or any was too fine
} BadRow;

// ---- What the table says of an id --------------------------------------------------------------

HOST_INLINE bool is_verifier(int function) { return VERIFYING >> function & 1; }

HOST_INLINE bool is_step(int function) { return STEPS >> function & 1; }
HOST_INLINE bool is_scoring(int function) { return SCORING >> function & 1; }

HOST_INLINE Number default_number(int id) {
    Number number;
    number.integer = 0;
#define AS_REAL(ID, name, functions, traits, value, ...)                                           \
    if (id == ARG_##ID) number.real = (value);
#define AS_INTEGER(ID, name, functions, traits, value, ...)                                        \
    if (id == ARG_##ID) number.integer = (value);
    REAL_OPERANDS(AS_REAL)
    INTEGER_OPERANDS(AS_INTEGER)
#undef AS_REAL
#undef AS_INTEGER
    return number;
}

// Whether an argument has any of these traits.
HOST_INLINE bool has_trait(int id, unsigned wanted) {
#define AS_TERM(ID, name, functions, traits, ...) || (id == ARG_##ID && ((traits) & wanted))
    return false REAL_OPERANDS(AS_TERM) INTEGER_OPERANDS(AS_TERM) VECTOR_OPERANDS(AS_TERM);
#undef AS_TERM
}

// Whether an argument's numbers, or its vectors' entries, must lie in this range.
HOST_INLINE bool has_range(int id, ValueRange wanted) {
#define OF_NUMBER(ID, name, functions, traits, value, range, ...)                                  \
    || (id == ARG_##ID && RANGE_##range == wanted)
#define OF_VECTOR(ID, name, functions, traits, dtypes, length, range, ...)                         \
    || (id == ARG_##ID && RANGE_##range == wanted)
    return false REAL_OPERANDS(OF_NUMBER) INTEGER_OPERANDS(OF_NUMBER) VECTOR_OPERANDS(OF_VECTOR);
#undef OF_NUMBER
#undef OF_VECTOR
}

// As kernels see it, after rounding to float32.
HOST_INLINE bool is_default(int id, Number number) {
    const Number usual = default_number(id);
    return id < FIRST_INTEGER_ARG ? (float)number.real == (float)usual.real
                                  : number.integer == usual.integer;
}

// ---- Reading a job -----------------------------------------------------------------------------

HOST_INLINE bool job_has(const Job *job, int id) { return job->word_of[id] != 0; }

HOST_INLINE bool job_has_array(const Job *job, int id) {
    return job->word_of[id] >= job->first_array_word;
}

HOST_INLINE Scalar *scalar_at(const Job *job, int word) { return (Scalar *)&job->words[word]; }
HOST_INLINE Operand *array_at(const Job *job, int word) { return (Operand *)&job->words[word]; }

// For an operand that is no scalar. One that was not given has length 0, and no strides.
HOST_INLINE Operand *job_array(const Job *job, int id) { return array_at(job, job->word_of[id]); }

// For an operand that is an array, its default.
HOST_INLINE Number job_scalar(const Job *job, int id) {
    const bool is_scalar = job_has(job, id) && !job_has_array(job, id);
    return is_scalar ? scalar_at(job, job->word_of[id])->number : default_number(id);
}

// NOLINTBEGIN(bugprone-macro-parentheses): `word` is declared
#define FOR_EACH_SCALAR(job, word)                                                                 \
    for (int word = FIRST_SCALAR_WORD; (word) < (job)->first_array_word; (word) += SCALAR_WORDS)
#define FOR_EACH_ARRAY(job, word)                                                                  \
    for (int word = (job)->first_array_word; (word) < (job)->first_data_word;                      \
         (word) += OPERAND_HEAD_WORDS + (job)->axes)
// NOLINTEND(bugprone-macro-parentheses)

HOST_INLINE bool job_has_array_with(const Job *job, unsigned traits) {
    bool any = false;
    FOR_EACH_ARRAY (job, word) any |= has_trait(array_at(job, word)->id, traits);
    return any;
}

// Whether an argument with one of these traits may be other than its default in some row.
HOST_INLINE bool job_may_use(const Job *job, unsigned traits) {
    bool any = job_has_array_with(job, traits);
    FOR_EACH_SCALAR (job, word) {
        const Scalar *scalar = scalar_at(job, word);
        any |= has_trait((int)scalar->id, traits) && !is_default((int)scalar->id, scalar->number);
    }
    return any;
}

HOST_INLINE int job_row_length(const Job *job) { return job->row_length; }

HOST_INLINE int64_t job_rows(const Job *job) {
    int64_t rows = 1;
    for (int axis = 0; axis < job->axes; axis++) rows *= job->shape[axis];
    return rows;
}

HOST_INLINE bool lies_in(const Job *job, ValueRange range, Number number) {
    const float real = (float)number.real;
    switch (range) {
#define AS_CASE(name, test, its_limit, words)                                                      \
    case RANGE_##name: {                                                                           \
        const int64_t limit = (its_limit);                                                         \
        (void)limit;                                                                               \
        return (test);                                                                             \
    }
        RANGES(AS_CASE)
#undef AS_CASE
    }
    return false;
}

HOST_INLINE bool number_in_range(const Job *job, int id, Number number) {
#define AS_BRANCH(name, ...)                                                                       \
    if (has_range(id, RANGE_##name)) return lies_in(job, RANGE_##name, number);
    RANGES(AS_BRANCH)
#undef AS_BRANCH
    return true;
}

#endif
