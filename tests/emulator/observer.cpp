// Counts what the primitives tell of their estimates. CPU threads call this with no lock held.
#include "../../kernels/common/observer.h"
#include "emulator.h"

using emulator::counters;

void sampler_observe(Observation what, uint64_t value) {
    switch (what) {
    case OBSERVED_LOW_BOUND: __atomic_store_n(&counters.low_bound, value, __ATOMIC_RELAXED); break;
    case OBSERVED_HIGH_BOUND:
        __atomic_store_n(&counters.high_bound, value, __ATOMIC_RELAXED);
        break;
    case OBSERVED_WHOLE_TOTAL:
        __atomic_store_n(&counters.whole_total, value, __ATOMIC_RELAXED);
        __atomic_fetch_add(&counters.whole_totals, 1, __ATOMIC_RELAXED);
        break;
    case OBSERVED_EARLY_DRAW:
        __atomic_fetch_add(&counters.early_draws, value, __ATOMIC_RELAXED);
        break;
    }
}
