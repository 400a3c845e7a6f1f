// Which jobs take the lean path, and the form in which it gets them.
#ifndef SAMPLER_CUDA_LEAN_JOB_CUH
#define SAMPLER_CUDA_LEAN_JOB_CUH

#include "launch_shape.h"

#include "../common/active_filters.h"

// Tuned: in a longer row, reading the hot tiles again is too much for one block.
enum { LONGEST_LEAN_ROW = 1 << 19 };

static inline bool is_lean_setting(int id) {
#define AS_TERM(ID) || id == ARG_##ID
    return false LEAN_SETTINGS(AS_TERM);
#undef AS_TERM
}

static inline bool is_lean(const Job *job) {
    const Operand *logits = job_array(job, ARG_LOGITS);
    bool is_plain =
        job->function == FUNCTION_SAMPLE && job->races && job->from_logits && job->axes == 1 &&
        logits->place == PLACE_DEVICE && logits->dtype == kernel_dtype(logits->dtype) &&
        logits->step == element_bytes(logits->dtype) && job_row_length(job) <= LONGEST_LEAN_ROW &&
        filters_of_all_rows(job).top_k <= LARGEST_LEAN_K;
    FOR_EACH_ARRAY (job, word) {
        const int id = array_at(job, word)->id;
        const int64_t stride = array_at(job, word)->stride[0];
        is_plain &= (is_lean_setting(id) && stride == (int32_t)stride) || id == ARG_SLOTS ||
                    id == ARG_LOGITS || id == OUT_TOKENS ||
                    id == ARG_HISTORY; // which nothing reads, as every edit is off
    }
    FOR_EACH_SCALAR (job, word) {
        const int id = (int)scalar_at(job, word)->id;
        is_plain &= is_lean_setting(id) || id == ARG_INVALID_TOKEN || id == ARG_HISTORY_LENGTH ||
                    is_default(id, scalar_at(job, word)->number);
    }
    return is_plain;
}

// A filter that differs by row counts as off, so only top_p itself needs care.
static inline bool may_weigh_whole_row(const Job *job) {
    Filters filters = filters_of_all_rows(job);
    if (job_has_array(job, ARG_TOP_P) && filters.top_k != 1) filters.top_p = 0;
    return top_p_weighs_whole_row(&filters);
}

static inline LeanArray lean_array_of(const Job *job, int id, int64_t first_row) {
    if (!job_has_array(job, id)) return LeanArray{};
    const Operand *array = job_array(job, id);
    return LeanArray{array->offset + (array->by_slot ? 0 : first_row * array->stride[0]),
                     (int32_t)array->stride[0],
                     array->dtype,
                     true,
                     array->place == PLACE_INLINE,
                     array->by_slot};
}

static inline LeanJob lean_job_of(const Job *job, int64_t first_row) {
    const Operand *logits = job_array(job, ARG_LOGITS);
    const Operand *tokens = job_array(job, OUT_TOKENS);
    const int elements = vector_elements(logits->dtype);
    LeanJob lean = {};
    lean.logits = logits->data + first_row * logits->stride[0];
    lean.logits_stride = logits->stride[0];
    lean.length = job_row_length(job);
    lean.layers = layers_of(divide_up(lean.length + elements - 1, elements));
    lean.has_arrays = lean.has_slots = job_has(job, ARG_SLOTS);
    lean.may_weigh = may_weigh_whole_row(job);
    lean.takes_fingerprint = job->takes_fingerprint;
    lean.seed_per_row = job->seed_per_row;
    lean.keep_ties = job->keep_ties;
    lean.order = job->order;
    lean.tokens_dtype = tokens->dtype;
    lean.first_subsequence = (uint32_t)(job->first_row + first_row);
    lean.tokens = tokens->data + first_row * tokens->stride[0];
    lean.tokens_stride = tokens->stride[0];
#define AS_SETTING(ID)                                                                             \
    lean.settings[LEAN_##ID] = setting_of(ARG_##ID, job_scalar(job, ARG_##ID));                    \
    lean.arrays[LEAN_##ID] = lean_array_of(job, ARG_##ID, first_row);                              \
    lean.has_arrays |= job_has_array(job, ARG_##ID);
    LEAN_SETTINGS(AS_SETTING)
#undef AS_SETTING
    return lean;
}

#endif
