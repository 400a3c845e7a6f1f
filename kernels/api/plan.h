// Turns a checked call into jobs. A job has only a few axes, so a call with more takes several.
#ifndef SAMPLER_API_PLAN_H
#define SAMPLER_API_PLAN_H

#include "call.h"

// The axes of the rows, with neighbours merged where every array allows it.
typedef struct {
    int count;
    int outer;                    // how many leading ones a job has no room for
    int64_t jobs;                 // the product of those
    int64_t rows_per_job;         // and of the others
    int source[SAMPLER_MAX_NDIM]; // the axis whose stride each one takes
    int64_t length[SAMPLER_MAX_NDIM];
} Plan;

void plan_jobs(const Call *call, Plan *plan);

// `seed` serves where the call has none.
void fill_job(const Call *call, const Plan *plan, int64_t number, uint64_t seed, Job *job);

// About how many elements of each row a prepared call reads or writes.
int elements_per_row(const Call *call);

#endif
