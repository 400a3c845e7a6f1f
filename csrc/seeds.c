// The fresh seed of a call that was given a generator, or none.
#include "call.h"

#include <pthread.h>
#include <sys/random.h>

// Philox turns distinct keys into independent streams, so a counter with a random start will do,
// and spares each call a system call. The GIL guards it.
static uint64_t counter;
static bool counter_started;

static void forget_counter(void) { counter_started = false; }

bool watch_for_forks(void) {
    if (pthread_atfork(NULL, NULL, forget_counter) == 0) return true;
    PyErr_NoMemory();
    return false;
}

static bool seed_from_system(uint64_t *seed) {
    if (!counter_started && getentropy(&counter, sizeof counter) != 0) {
        PyErr_SetFromErrno(PyExc_OSError);
        return false;
    }
    counter_started = true;
    *seed = counter += 0x9E3779B97F4A7C15U; // odd, so no value comes twice
    return true;
}

static bool seed_from_generator(const Call *call, uint64_t *seed) {
    PyObject *number =
        PyObject_CallFunctionObjArgs(call->next_seed, call->arguments[ARG_SEED], NULL);
    if (!number) return blame_argument("seed", "is a generator that gave no number");
    *seed = PyLong_AsUnsignedLongLongMask(number);
    Py_DECREF(number);
    return !PyErr_Occurred();
}

bool take_fresh_seed(Call *call) {
    if (!draws_tokens(call) || (is_given(call, ARG_SEED) && !call->next_seed)) return true;
    uint64_t seed = 0;
    if (!(call->next_seed ? seed_from_generator(call, &seed) : seed_from_system(&seed)))
        return false;
    call->job.operands[ARG_SEED] =
        (Operand){.place = PLACE_SCALAR, .scalar.integer = (int64_t)seed, .length = 1};
    return true;
}
