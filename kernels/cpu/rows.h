// The CPU back end for one instruction set. Define the lane operations and RUN_ROWS first.
#ifndef SAMPLER_CPU_ROWS_H
#define SAMPLER_CPU_ROWS_H

#include "draw.h"
#include "maximum.h"
#include "short_rows.h"
#include "write.h"

#include "../common/functions.h"

static void run_output_row(Row *row, const Job *job, RowIndex index) {
    Task task;
    const bool mapped = map_row(job, &index);
    task.index = index;
    bool in_range = true;
#pragma GCC unroll 32
    for (int id = 0; id < OPERAND_COUNT; id++)
        in_range &= fill_task(&task, job, id, &index, mapped);
    row->task = &task;
    run_row(row, job, &task, in_range);
    if (job->function == FUNCTION_VERIFY_DRAFT && task_token(&task) >= 0)
        count_draft(&row->drafts, task_token(&task));
    row->task = NULL;
}

// Positions past the first refusal are never judged.
static void run_request(Row *row, const Job *job, int64_t request) {
    RowIndex index = unmapped_row(job, request * job->shape[1]);
    for (row->drafts.count = 0; index.at[0] == request; advance_row(job, &index)) {
        run_output_row(row, job, index);
        if (!settle_position(job, index)) return;
    }
}

bool RUN_ROWS(const Job *job, int64_t begin, int64_t end) {
    Row row;
    if (!allocate_row(&row, job)) return false;
    const bool has_short_rows = takes_short_rows(job);
    for (int64_t number = begin; number < end; number++) {
        if (has_short_rows && (number = run_short_rows(&row, job, number, end)) == end) break;
        if (job->function == FUNCTION_VERIFY_DRAFT) {
            run_request(&row, job, number);
            continue;
        }
        const RowIndex index = unmapped_row(job, number);
        RowIndex next = index;
        advance_row(job, &next);
        const bool has_next = next.number < end && !row.is_all_listed && map_row(job, &next);
        row.upcoming = has_next ? operand_address(job, ARG_LOGITS, &next) : NULL;
        row.upcoming_bytes = has_next ? row.length * job->operands[ARG_LOGITS].step : 0;
        run_output_row(&row, job, index);
    }
    return true;
}

#endif
