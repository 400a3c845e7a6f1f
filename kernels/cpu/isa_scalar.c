// The CPU back end with no SIMD.
#include "backend.h"
#include "rows.h"

bool sampler_run_scalar(const Job *job, int64_t begin, int64_t end) {
    return run_rows(job, begin, end);
}
