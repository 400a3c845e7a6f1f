// Which of a row's filters are on. Kernels and the launch table all ask here.
#ifndef SAMPLER_COMMON_ACTIVE_FILTERS_H
#define SAMPLER_COMMON_ACTIVE_FILTERS_H

#include "task.h"

#include <assert.h>

typedef struct {
    float temperature; // of the weights that min_p and top_p see
    float min_p;       // 0 where off
    uint64_t top_p;    // a fraction of 2^64, or TOP_P_OFF
    int top_k;         // 0 where off
    bool keep_ties;
    // Whether top_p takes its share of what these keep, and not of the whole row.
    bool top_p_after_top_k;
    bool top_p_after_min_p;
    bool is_chained;  // one of the rarer filters is on
    bool tosses_coin; // for XTC
} Filters;

#define IF_FILTER(id, name, functions, traits, ...)                                                \
    +!!((traits) & IS_FILTER) // NOLINT(bugprone-macro-parentheses)
static_assert(0 REAL_OPERANDS(IF_FILTER) INTEGER_OPERANDS(IF_FILTER) == 8,
              "a new filter joins is_chained below, and the links of chain.h");

HOST_INLINE Filters active_filters(const Job *job, const Setting *settings) {
    const bool is_cold = settings[ARG_TEMPERATURE].real == 0.0F;
    const bool has_xtc = settings[ARG_XTC_PROBABILITY].real > 0.0F;
    const bool may_drop_first = has_xtc || settings[ARG_TYPICAL_P].fraction != TOP_P_OFF;
    // llama.cpp's temperature comes last, so at 0 it takes the first token that the filters leave.
    const bool greedy = is_cold && !(job->order == ORDER_LLAMA_CPP && may_drop_first &&
                                     settings[ARG_TOP_K].integer != 1);
    const int64_t top_k = greedy ? 1 : settings[ARG_TOP_K].integer;
    Filters filters;
    filters.temperature =
        is_cold || job->order == ORDER_LLAMA_CPP ? 1.0F : settings[ARG_TEMPERATURE].real;
    filters.min_p = settings[ARG_MIN_P].real;
    filters.top_p = top_k == 1 ? TOP_P_OFF : settings[ARG_TOP_P].fraction;
    filters.top_k = top_k > 0 && top_k < job_row_length(job) ? (int)top_k : 0;
    filters.keep_ties = job->keep_ties && !greedy;
    filters.top_p_after_top_k = filters.top_k > 0 && job->order != ORDER_JOINT;
    filters.top_p_after_min_p = filters.min_p > 0.0F && job->order == ORDER_VLLM;
    filters.is_chained = top_k != 1 && (may_drop_first || settings[ARG_TOP_N_SIGMA].real > 0.0F ||
                                        settings[ARG_EPSILON_CUTOFF].real > 0.0F ||
                                        settings[ARG_MIN_KEEP].integer > 1);
    filters.tosses_coin = top_k != 1 && has_xtc;
    return filters;
}

// The filters that are on for every row of a job: a setting that differs by row counts as off.
HOST_INLINE Filters filters_of_all_rows(const Job *job) {
    Setting settings[FIRST_VECTOR_ARG];
#define AS_SETTING(ID, ...) settings[ARG_##ID] = setting_of(ARG_##ID, job_scalar(job, ARG_##ID));
    REAL_OPERANDS(AS_SETTING)
    INTEGER_OPERANDS(AS_SETTING)
#undef AS_SETTING
    return active_filters(job, settings);
}

HOST_INLINE bool keeps_every_token(const Filters *filters) {
    return filters->top_k == 0 && filters->top_p == TOP_P_OFF && filters->min_p == 0.0F &&
           !filters->is_chained;
}

HOST_INLINE bool keeps_one_token(const Filters *filters) {
    return filters->top_k == 1 && !filters->keep_ties;
}

// A race of one token takes no random number.
HOST_INLINE bool needs_fingerprint(const Job *job, const Filters *filters) {
    const bool draws = (DRAWING >> job->function & 1) && !(job->races && keeps_one_token(filters));
    return job->takes_fingerprint && (draws || filters->tosses_coin);
}

HOST_INLINE bool top_p_weighs_whole_row(const Filters *filters) {
    return filters->top_p != TOP_P_OFF && !filters->top_p_after_top_k &&
           !filters->top_p_after_min_p;
}

#endif
