// verify_draft judges each position on its own, leaving a verdict where its token will go, and
// then settles each request from left to right.
#ifndef SAMPLER_COMMON_VERDICT_H
#define SAMPLER_COMMON_VERDICT_H

#include "bad_row.h"
#include "primitives.h"

// A verdict is a drawn token, a draft's token with this bit set, or a bad row's cause negated.
#define VERDICT_ACCEPTED MAX_ROW_LENGTH
INLINE int64_t verdict_of_bad_row(Cause cause) { return -(int64_t)cause; }

INLINE void report_bad_row(const Job *job, int64_t row, Cause cause) {
    if (job->first_bad_row) record_bad_row(job->first_bad_row, bad_row_record(row, cause));
}

// Turns a position's verdict into its token. Returns whether the request goes on; if not, the
// request is complete.
INLINE bool settle_position(const Job *job, RowIndex index) {
    Strip tokens = read_strip(job, OUT_TOKENS, &index);
    const int64_t verdict = strip_integer(&tokens, 0);
    if (verdict >= VERDICT_ACCEPTED) {
        strip_set_integer(&tokens, 0, verdict - VERDICT_ACCEPTED);
        return true;
    }
    if (verdict < 0) {
        strip_set_integer(&tokens, 0, read_number(job, ARG_INVALID_TOKEN, &index).integer);
        report_bad_row(job, index.number, (Cause)-verdict);
    } else if (!job_has(job, ARG_DRAFT_PROBS) && verdict == read_draft_token(job, &index)) {
        return true;
    }

    const Strip count = read_strip(job, OUT_COUNT, &index);
    strip_set_integer(&count, 0, index.at[1] + 1);
    while (++index.at[1] < job->shape[1]) {
        tokens = read_strip(job, OUT_TOKENS, &index);
        strip_set_integer(&tokens, 0, -1);
    }
    return false;
}

#endif
