// Reads the logits of a row's fingerprint.
#ifndef SAMPLER_CPU_FINGERPRINT_H
#define SAMPLER_CPU_FINGERPRINT_H

#include "load.h"

#include "../common/fingerprint.h"

static SpacedLogits read_spaced_logits(const Row *row) {
    float logits[FINGERPRINT_LOGITS];
    SpacedLogits spaced = {0, INFINITY, 0};
    for (int place = 0; place < FINGERPRINT_LOGITS; place++) {
        logits[place] = lone_logit(row, fingerprint_id(place, row->length));
        spaced.sum += fingerprint_term(place, logits[place]);
        spaced.least = logits[place] < spaced.least ? logits[place] : spaced.least;
    }
    for (int place = 0; place < FINGERPRINT_LOGITS; place++)
        spaced.above_least += logits[place] > spaced.least;
    return spaced;
}

INLINE SpacedLogits backend_spaced_logits(Row *row) { return read_spaced_logits(row); }

#endif
