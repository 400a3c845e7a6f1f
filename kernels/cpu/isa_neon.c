// The CPU back end, compiled for NEON.
#ifdef __aarch64__
#define ISA_NEON

#include "../common/lanes.h"
#include "backend.h"
#include "rows.h"

bool sampler_run_neon(const Job *job, int64_t begin, int64_t end) {
    return run_rows(job, begin, end);
}
#endif
