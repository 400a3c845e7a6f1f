// A job's defaults, and its size.
#include "common/job.h"

#include <math.h>
#include <string.h>

void sampler_job_init(Job *job, Function function) {
    memset(job, 0, offsetof(Job, inline_bytes));
    job->function = (uint8_t)function;
    job->from_logits = true;
    job->axes = 1;
    job->shape[0] = 1;
    job->operands[ARG_TEMPERATURE].scalar.real = 1.0;
    job->operands[ARG_TOP_P].scalar.real = 1.0;
    job->operands[ARG_SINK].scalar.real = -INFINITY;
    job->operands[ARG_REPETITION_PENALTY].scalar.real = 1.0;
    job->operands[ARG_INVALID_TOKEN].scalar.integer = -1;
    job->operands[ARG_TOKEN].scalar.integer = -1;
}

int sampler_elements_per_row(const Job *job) {
    const Operand *operands = job->operands;
    const bool only_listed = operands[ARG_ALLOWED_IDS].place != PLACE_NONE &&
                             operands[OUT_DENSE].place == PLACE_NONE &&
                             operands[ARG_DRAFT_PROBS].place == PLACE_NONE;
    return operands[only_listed ? ARG_ALLOWED_IDS : ARG_LOGITS].length;
}
