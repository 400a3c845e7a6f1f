// One call of a public function, and the steps that take it from Python's arguments to its results.
#ifndef SAMPLER_CALL_H
#define SAMPLER_CALL_H

#include "array.h"

typedef enum {
    SAMPLE,
    MASKED_PROBS,
    MASK_LOGITS,
    SOFTMAX,
    LOG_SOFTMAX,
    LOGPROBS,
    VERIFY_DRAFT,
    ENTRY_COUNT,
} Entry;

// Continues OperandId with the arguments that hold for a whole call.
enum {
    OPTION_ORDER = OPERAND_COUNT,
    OPTION_KEEP_TIES,
    OPTION_FROM_LOGITS,
    OPTION_EMIT_DIST,
    OPTION_NUM_SAMPLES,
    OPTION_TOP_N,
    OPTION_DEVICE,
    OPTION_STREAM,
    ARGUMENT_COUNT,
};

typedef enum {
    POSITIONAL = 1 << 0,
    REQUIRED = 1 << 1,
    BROADCASTS = 1 << 2, // an axis of length 1 serves all rows along it
    SHARED = 1 << 3,     // one number, or one vector, may serve every row
    BY_SLOT = 1 << 4,
    EDIT = 1 << 5,
} Trait;

typedef struct {
    const char *name;
    int id;           // an OperandId or an OPTION_
    unsigned entries; // a bit for each Entry that takes it
    const DtypeSet *dtypes;
    unsigned traits;
} Parameter;

// A set of ids.
typedef uint64_t Ids;
#define ID_BIT(id) ((Ids)1 << (id))
#define RESULT_IDS (ID_BIT(OPERAND_COUNT) - ID_BIT(FIRST_OUT))

static inline int pop_id(Ids *ids) {
    const int id = __builtin_ctzll(*ids);
    *ids &= *ids - 1;
    return id;
}

// The axes of the rows, with neighbours merged where every array allows it.
typedef struct {
    int count;
    int outer;            // how many leading ones a job has no room for
    int64_t jobs;         // the product of those
    int64_t rows_per_job; // and of the others
    int source[MAX_RANK]; // the axis whose stride each one takes
    int64_t length[MAX_RANK];
} Axes;

typedef struct {
    Entry entry;
    Ids given;     // and not None
    Ids has_array; // in `arrays`, which must be released
    bool emit_dist;
    bool on_gpu;
    bool capturing;
    int64_t num_samples; // 0 for None
    int64_t top_n;
    int64_t row_length;
    sampler_queue queue;
    PyObject *next_seed;                          // the hook for a generator given as `seed`
    PyObject *results[OPERAND_COUNT - FIRST_OUT]; // owned

    // Not cleared: a step fills each before it is read.
    PyObject *arguments[ARGUMENT_COUNT]; // borrowed
    const Parameter *parameters[ARGUMENT_COUNT];
    Shape rows; // of the output
    Axes axes;
    Job job;
    Array arrays[OPERAND_COUNT];
} Call;

static inline bool is_given(const Call *call, int id) { return call->given & ID_BIT(id); }
static inline bool has_array(const Call *call, int id) { return call->has_array & ID_BIT(id); }

static inline Array *add_array(Call *call, int id, const char *name) {
    call->has_array |= ID_BIT(id);
    clear_array(&call->arrays[id], name);
    return &call->arrays[id];
}

static inline bool draws_tokens(const Call *call) {
    return call->entry == SAMPLE || call->entry == VERIFY_DRAFT;
}

// call.c
PyObject *run_call(Entry entry, PyObject *const *args, Py_ssize_t count, PyObject *keywords);
// Raises what run_call would raise before its work, and otherwise returns None.
PyObject *check_call(Entry entry, PyObject *const *args, Py_ssize_t count, PyObject *keywords);

// parameters.c
extern const DtypeSet REALS;
bool index_parameters(void);
bool match_parameters(Call *call, PyObject *const *args, Py_ssize_t count, PyObject *keywords);
bool find_entry(PyObject *name, Entry *entry);
const Parameter *find_parameter(Entry entry, int id);

// options.c
bool read_options(Call *call);
bool read_count(const char *name, PyObject *object, int64_t least, int64_t most, int64_t *count);

// arguments.c
bool read_logits(Call *call);
bool read_operands(Call *call);

// shapes.c
bool find_rows(Call *call);
// The full shape of an argument or result. Returns how many of its axes run along the rows.
int expected_shape(const Call *call, int id, Shape *shape);
bool fit_shape(Call *call, int id);

// edits.c
bool check_edits(const Call *call);
// Once pinned memory has been found.
bool check_unread_penalties(const Call *call);
bool edits_change_values(const Call *call);

// overlap.c
bool check_overlaps(const Call *call);

// seeds.c
bool watch_for_forks(void);
bool take_fresh_seed(Call *call);

// results.c
bool allocate_results(Call *call);
bool finish_writes(Call *call);
PyObject *gather_results(Call *call);

// placement.c
bool choose_device(Call *call);
bool check_device(Call *call, int id);
bool prepare_for_gpu(Call *call);
bool enter_stream(const Call *call);
bool leave_stream(Call *call);

// jobs.c
void plan_jobs(Call *call);
bool check_ranges(Call *call);
bool run_jobs(Call *call, BadRow *first_bad);
bool report_bad_row(const Call *call, BadRow bad);

#endif
