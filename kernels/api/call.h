// What a sampler_call holds. The steps that check and run it each have a header of their own.
#ifndef SAMPLER_API_CALL_H
#define SAMPLER_API_CALL_H

#include "../common/elements.h"
#include "../common/job.h"
#include "../errors.h"
#include "parameters.h"

typedef struct {
    int64_t length;
    int64_t stride; // in bytes
} Axis;

// An argument or result that was set.
typedef struct {
    const Parameter *parameter;
    bool is_array;
    Number scalar;

    char *data;
    sampler_dtype dtype;
    sampler_memory memory;
    int device;
    bool is_empty;
    bool is_aligned;
    uintptr_t first_byte, end_byte; // unless it is empty

    // Found by the checks.
    bool is_in_place;  // the working GPU reads or writes the array's own memory,
    char *gpu_address; // at this address
    bool by_slot;
    int row_axes; // how many leading axes run along the call's rows

    int ndim;
    Axis axes[SAMPLER_MAX_NDIM];
} Argument;

typedef struct {
    int ndim;
    int64_t length[SAMPLER_MAX_NDIM];
} Shape;

struct sampler_call {
    Function function;
    sampler_status failure; // of a setter, with its words in `failure_text`
    bool is_prepared;
    bool has_device;
    bool has_stream;
    bool skips_value_checks;
    int chosen_device;
    void *stream;
    bool (*should_stop)(void *context);
    void *stop_context;
    int set_count;
    uint8_t set_ids[ID_COUNT]; // so that no step visits those that are not set
    bool is_set[ID_COUNT];

    // Found by sampler_prepare.
    int device; // the GPU that works, or SAMPLER_CPU
    bool is_captured;
    int row_length;
    int64_t slot_count;
    Shape rows; // of the output

    Shape result_shape; // lent out by sampler_result_at
    Argument arguments[ID_COUNT];
    Job job;
    char failure_text[ERROR_BYTES];
};

typedef struct sampler_call Call;

// The arguments that are set, in no particular order: `place` is below `set_count`.
static inline Argument *set_argument(const Call *call, int place) {
    return (Argument *)&call->arguments[call->set_ids[place]];
}

static inline OperandId id_of(const Argument *argument) { return argument->parameter->id; }
static inline const char *name_of(const Argument *argument) {
    return argument->parameter->shown.name;
}
static inline unsigned traits_of(const Argument *argument) {
    return argument->parameter->shown.traits;
}
static inline bool is_result(const Argument *argument) {
    return argument->parameter->shown.kind == SAMPLER_RESULT;
}

static inline bool has_array(const Call *call, int id) {
    return call->is_set[id] && call->arguments[id].is_array;
}

static inline int64_t option(const Call *call, int id) {
    return call->is_set[id] ? call->arguments[id].scalar.integer : default_option(id);
}

static inline int64_t last_length(const Argument *array) {
    return array->axes[array->ndim - 1].length;
}

static inline bool is_on_gpu(const Argument *array) {
    return array->memory == SAMPLER_DEVICE || array->memory == SAMPLER_MANAGED;
}

static inline const Signature *signature_of(const Call *call) {
    return &function_signatures[call->function];
}

static inline bool draws_tokens(const Call *call) { return DRAWING >> call->function & 1; }

// An argument that is spelled out as its scalar default does nothing.
static inline bool may_act(const Argument *argument) {
    return argument->is_array || !is_default(id_of(argument), argument->scalar);
}

static inline bool may_toss_coin(const Call *call) {
    return call->is_set[ARG_XTC_PROBABILITY] && may_act(&call->arguments[ARG_XTC_PROBABILITY]);
}

static inline bool uses_seed(const Call *call) {
    return (draws_tokens(call) && !call->is_set[ARG_UNIFORM]) || may_toss_coin(call);
}

// A fresh seed needs no offset at all.
static inline bool takes_fingerprint(const Call *call) {
    return call->is_set[ARG_SEED] && !call->is_set[ARG_OFFSET] && uses_seed(call);
}

// Repeats the failure of an earlier step, if there was one. The call may be NULL.
sampler_status call_failure(const Call *call);

#endif
