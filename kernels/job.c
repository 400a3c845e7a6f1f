// A job's defaults.
#include "sampler.h"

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
