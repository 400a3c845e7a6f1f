// What the CPU back end offers the library, beside its functions in the public header.
#ifndef SAMPLER_CPU_CPU_H
#define SAMPLER_CPU_CPU_H

#include "../common/job.h"

// Runs rows [begin, end), or for verify_draft those requests. Safe from many threads at once, each
// with a job of its own.
sampler_status cpu_run(Job *job, int64_t begin, int64_t end, BadRow *first_bad);

#endif
