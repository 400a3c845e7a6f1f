// What the CPU's dispatcher and its instruction sets know of each other.
#ifndef SAMPLER_CPU_BACKEND_H
#define SAMPLER_CPU_BACKEND_H

#include "../common/job.h"

// Runs rows (or requests) [begin, end) on this thread. Returns false if memory ran out.
typedef bool RunRows(const Job *job, int64_t begin, int64_t end);

RunRows sampler_run_scalar, sampler_run_avx2, sampler_run_avx512, sampler_run_neon;

// This thread's working memory: 64-byte aligned, holding anything, and kept for its next call.
// NULL if there is not enough.
char *sampler_thread_scratch(size_t bytes);
// Gives that memory back if it is large. For a thread that has done its share of a job.
void sampler_trim_thread_scratch(void);

#endif
