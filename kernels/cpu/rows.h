// Runs a job's rows on one thread. Compiled once for each instruction set.
#ifndef SAMPLER_CPU_ROWS_H
#define SAMPLER_CPU_ROWS_H

#include "draw.h"
#include "fingerprint.h"
#include "gradient.h"
#include "hide.h"
#include "maximum.h"
#include "moments.h"
#include "race.h"
#include "short_rows.h"
#include "split.h"
#include "sums.h"
#include "write.h"

#include "../common/functions.h"

// Fills in what all rows share: the defaults, and then the scalars.
INLINE void start_task(Task *task, const Job *job) {
    task->depth = 0;
#pragma GCC unroll 256
    for (int id = FIRST_VECTOR_ARG; id < OPERAND_COUNT; id++)
        task->strips[id - FIRST_VECTOR_ARG] = (Strip){0};
#pragma GCC unroll 256
    for (int id = 0; id < FIRST_VECTOR_ARG; id++)
        task->settings[id] = setting_of(id, default_number(id));
    FOR_EACH_SCALAR (job, word) {
        const Scalar *scalar = scalar_at(job, word);
        task->settings[scalar->id] = setting_of((int)scalar->id, scalar->number);
    }
}

static void run_output_row(Row *row, const Job *job, Task *task, RowIndex index) {
    const bool mapped = map_row(job, &index);
    task->index = index;
    bool in_range = job->function != FUNCTION_VERIFY_DRAFT || fill_draft_token(task, job, &index);
    FOR_EACH_ARRAY (job, word)
        in_range &= fill_task(task, job, array_at(job, word)->id, &index, mapped);
    run_row(row, job, task, in_range);
}

// Nodes that the request does not reach are never judged.
static void run_request(Row *row, const Job *job, Task *task, int64_t request) {
    row->drafts.size = 0;
    for (Step step = {0, 0, 0}; step.node != NO_NODE;) {
        const RowIndex index = index_of_node(job, request, step.node);
        if (step.depth > 0 && step.token < row->length) ++*count_in(&row->drafts, (int)step.token);
        task->depth = step.depth;
        run_output_row(row, job, task, index);
        step = settle_node(job, request, step, read_verdict(job, &index));
    }
}

INLINE bool run_rows(const Job *job, int64_t begin, int64_t end) {
    Task task;
    start_task(&task, job);
    Row row;
    row.task = &task;
    if (!allocate_row(&row, job)) return false;
    const bool has_short_rows = takes_short_rows(job);
    for (int64_t number = begin; number < end; number++) {
        if (has_short_rows && (number = run_short_rows(&row, job, number, end)) == end) break;
        if (is_verifier(job->function)) {
            run_request(&row, job, &task, number);
            continue;
        }
        const RowIndex index = unmapped_row(job, number);
        RowIndex next = index;
        advance_row(job, &next);
        const bool has_next = next.number < end && !row.has_few_ids && map_row(job, &next);
        row.upcoming = has_next ? operand_address(job, ARG_LOGITS, &next) : NULL;
        row.upcoming_bytes = has_next ? row.length * job_array(job, ARG_LOGITS)->step : 0;
        run_output_row(&row, job, &task, index);
    }
    return true;
}

#endif
