// A bad row and its cause as one word, so that an atomic minimum finds a job's first.
#ifndef SAMPLER_COMMON_BAD_ROW_H
#define SAMPLER_COMMON_BAD_ROW_H

#include "job.h"
#include "portable.h"

#define NO_BAD_ROW UINT64_MAX

INLINE uint64_t bad_row_record(int64_t row, Cause cause) { return (uint64_t)row << 8 | cause; }

INLINE BadRow bad_row_of(uint64_t record) {
    const BadRow none = {0, CAUSE_NONE};
    const BadRow bad = {(int64_t)(record >> 8), (Cause)(record & 0xFF)};
    return record == NO_BAD_ROW ? none : bad;
}

#endif
