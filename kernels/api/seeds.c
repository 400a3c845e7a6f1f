#include "seeds.h"

#include "../errors.h"

#include <pthread.h>
#include <stdatomic.h>
#include <sys/random.h>

// Philox turns distinct keys into independent streams, so a counter with a random start will do,
// and spares each call a system call.
static _Atomic uint64_t counter;
static atomic_bool counter_started;

static void forget_counter(void) { counter_started = false; }

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_counter);
}

sampler_status take_fresh_seed(uint64_t *seed) {
    if (!counter_started) {
        if (getentropy(seed, sizeof *seed) != 0)
            return wrong_value("seed is needed, as the system gave no random number");
        counter = *seed;
        counter_started = true;
    }
    *seed = counter += 0x9E3779B97F4A7C15U; // odd, so no value comes twice
    return SAMPLER_OK;
}
