// Calls the CPU's primitives on one row, in the order that its arguments name them.
#pragma GCC diagnostic ignored "-Wunused-function" // this uses only a part of the back end
#ifdef __clang__                                   // this uses only a part of the back end
#pragma clang diagnostic ignored "-Wundefined-internal"
#endif

#include "../../kernels/cpu/draw.h"
#include "../../kernels/cpu/fingerprint.h"
#include "../../kernels/cpu/maximum.h"
#include "../../kernels/cpu/race.h"
#include "../../kernels/cpu/split.h"
#include "../../kernels/cpu/write.h"

#include <stdlib.h>
#include <string.h>

enum { LENGTH = 1000 };

static float logits[LENGTH];
static int32_t token;
static uint64_t total;

static void give(Task *task, OperandId id, void *data, int length, int dtype) {
    task->strips[id - FIRST_VECTOR_ARG] = (Strip){data, 4, length, (uint8_t)dtype, true, false};
}

static void take_step(Row *row, const char *step) {
    const Measure weights = measure_logits(0.0F, 1.0F);
    const Randomness random = {0};
    const Output probs = output_probs(weights, (Normaliser){total, 0.0F});
    if (strcmp(step, "max") == 0) row_max(row);
    if (strcmp(step, "spoil") == 0) logits[1] = NAN;
    if (strcmp(step, "select") == 0) row_select(row, measure_count(), 5, KEEP_ALL, 0);
    if (strcmp(step, "select_none") == 0) row_select(row, measure_count(), 0, KEEP_ALL, 0);
    if (strcmp(step, "token_past_end") == 0) row_token(row, LENGTH);
    if (strcmp(step, "total") == 0) total = row_total(row, weights, KEEP_ALL, true);
    if (strcmp(step, "draw") == 0) row_draw(row, weights, KEEP_ALL, total, &random);
    if (strcmp(step, "draw_other_cut") == 0) row_draw(row, weights, KEEP_ALL + 1, total, &random);
    if (strcmp(step, "write") == 0) row_write(row, &probs, KEEP_ALL);
    if (strcmp(step, "overfill_tally") == 0) total = tally_value(0, 0, TALLY_CAPACITY + 1);
}

int main(int count, char **steps) {
    for (int id = 0; id < LENGTH; id++) logits[id] = (float)-id / 100;
    static Task task;
    give(&task, ARG_LOGITS, logits, LENGTH, SAMPLER_FLOAT32);
    give(&task, OUT_DENSE, logits, LENGTH, SAMPLER_FLOAT32); // so weights wait in the list's room
    give(&task, OUT_TOKENS, &token, 1, SAMPLER_INT32);

    static const Job job = {.function = FUNCTION_SAMPLE};
    Row row = {.task = &task,
               .length = LENGTH,
               .chunks = divide_up(LENGTH, CHUNK),
               .from_logits = true,
               .writes_probs = true};
    char *memory = calloc(lay_out(&row, &job, NULL), 1);
    if (!memory) return 1;
    lay_out(&row, &job, memory);
    start_protocol(&row.protocol, &task);
    for (int i = 1; i < count; i++) take_step(&row, steps[i]);
    free(memory);
    return 0;
}
