// ASSERT states what a caller must see to. Builds that define SAMPLER_ASSERTS check it, as the
// sanitized and emulated ones do. Others only compile the condition, and never evaluate it.
//
// A condition must hold whatever the arrays hold, even if they change during the call.
#ifndef SAMPLER_COMMON_ASSERTIONS_H
#define SAMPLER_COMMON_ASSERTIONS_H

#include <stdio.h>
#include <stdlib.h>

#ifdef SAMPLER_ASSERTS
enum { ASSERTS_ON = 1 };
#define ASSERT(condition)                                                                          \
    ((condition) ? (void)0 : ASSERTION_FAILED("assertion failed: " #condition))
#else
enum { ASSERTS_ON = 0 };
#define ASSERT(condition) ((void)(ASSERTS_ON && (condition)))
#endif

// The emulator has its own, which fails the launch and lets the process live.
#ifndef ASSERTION_FAILED
#ifdef __CUDACC__
#define ASSERTION_FAILED(text) __trap()
#else
#define ASSERTION_FAILED(text)                                                                     \
    ((void)fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, text), abort())
#endif
#endif

#endif
