// Reads the logits of a row's fingerprint.
#ifndef SAMPLER_CPU_FINGERPRINT_H
#define SAMPLER_CPU_FINGERPRINT_H

#include "load.h"

#include "../common/fingerprint.h"

INLINE void read_unedited(int dtype, const Row *row, float *logits) {
    for (int place = 0; place < FINGERPRINT_LOGITS; place++)
        logits[place] =
            read_float(strip_address(&row->logits, fingerprint_id(place, row->length)), dtype);
}

static SpacedLogits read_spaced_logits(const Row *row) {
    float logits[FINGERPRINT_LOGITS];
    SpacedLogits spaced = {0, INFINITY, 0};
    if (!row->is_all_listed && !is_edited(row))
        WITH_FLOAT_DTYPE(row->logits.dtype, read_unedited(dtype, row, logits));
    else
        for (int place = 0; place < FINGERPRINT_LOGITS; place++)
            logits[place] = lone_logit(row, fingerprint_id(place, row->length));
    for (int place = 0; place < FINGERPRINT_LOGITS; place++) {
        spaced.sum += fingerprint_term(place, logits[place]);
        spaced.least = logits[place] < spaced.least ? logits[place] : spaced.least;
    }
    for (int place = 0; place < FINGERPRINT_LOGITS; place++)
        spaced.above_least += logits[place] > spaced.least;
    return spaced;
}

INLINE SpacedLogits backend_spaced_logits(Row *row) { return read_spaced_logits(row); }

#endif
