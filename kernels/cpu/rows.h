// The CPU back end for one instruction set. Define the lane operations and RUN_ROWS first.
#ifndef SAMPLER_CPU_ROWS_H
#define SAMPLER_CPU_ROWS_H

#include "draw.h"
#include "maximum.h"
#include "short_softmax.h"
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
    run_row(row, job, &task, in_range && open_row(row));
    row->task = NULL;
}

// Positions past the first refusal are never judged.
static void run_request(Row *row, const Job *job, int64_t request) {
    RowIndex index = unmapped_row(job, request * job->shape[1]);
    for (;; advance_row(job, &index)) {
        run_output_row(row, job, index);
        if (!settle_position(job, index)) return;
    }
}

bool RUN_ROWS(const Job *job, int64_t begin, int64_t end) {
    Row row;
    if (!allocate_row(&row, job)) return false;
    const bool short_softmax = is_softmax(job) && row.length <= LONGEST_SHORT_ROW;
    for (int64_t number = begin; number < end; number++) {
        if (short_softmax && (number = run_short_rows(job, number, end)) == end) break;
        if (job->function == FUNCTION_VERIFY_DRAFT) {
            run_request(&row, job, number);
            continue;
        }
        const RowIndex index = unmapped_row(job, number);
        RowIndex next = index;
        advance_row(job, &next);
        const bool has_next = next.number < end && map_row(job, &next);
        row.upcoming = has_next ? operand_address(job, ARG_LOGITS, &next) : NULL;
        row.upcoming_bytes = has_next ? row.length * job->operands[ARG_LOGITS].step : 0;
        run_output_row(&row, job, index);
    }
    return true;
}

#endif
