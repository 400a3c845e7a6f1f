// The CPU back end, compiled for AVX-512.
#ifdef __x86_64__
#define ISA_AVX512

#include "../common/lanes.h"
#include "backend.h"
#include "rows.h"

bool sampler_run_avx512(const Job *job, int64_t begin, int64_t end) {
    return run_rows(job, begin, end);
}

END_TARGET
#endif
