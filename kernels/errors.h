// The words of each thread's last failure.
#ifndef SAMPLER_ERRORS_H
#define SAMPLER_ERRORS_H

#include "include/sampler.h"

enum { ERROR_BYTES = 1024 };

// Sets what sampler_error returns.
__attribute__((format(printf, 1, 2))) void set_error(const char *format, ...);

// A macro, so that a static analyser sees the status.
#define fail(status, ...) (set_error(__VA_ARGS__), (sampler_status)(status))
#define wrong_type(...) fail(SAMPLER_WRONG_TYPE, __VA_ARGS__)
#define wrong_value(...) fail(SAMPLER_WRONG_VALUE, __VA_ARGS__)

// Returns a status from the function that it stands in, unless that is SAMPLER_OK.
#define TRY(expression)                                                                            \
    do {                                                                                           \
        const sampler_status tried = (expression);                                                 \
        if (tried != SAMPLER_OK) return tried;                                                     \
    } while (0)

#endif
