// ASSERT states what a caller must see to. Builds that define SAMPLER_ASSERTS check it, as the
// sanitized and emulated ones do. Others only compile the condition, and never evaluate it.
//
// A condition must hold whatever the arrays hold, even if they change during the call.
#ifndef SAMPLER_COMMON_ASSERTIONS_H
#define SAMPLER_COMMON_ASSERTIONS_H

#ifdef SAMPLER_ASSERTS
enum { ASSERTS_ON = 1 };
#else
enum { ASSERTS_ON = 0 };
#endif

// The emulator has its own, which fails the launch and lets the process live.
#ifndef ASSERTION_FAILED
#if !defined(SAMPLER_ASSERTS)
#define ASSERTION_FAILED(text) (void)0
#elif defined(__CUDACC__)
#define ASSERTION_FAILED(text) __trap()
#else
#include <stdio.h>
#include <stdlib.h>
#define ASSERTION_FAILED(text)                                                                     \
    ((void)fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, text), abort())
#endif
#endif

#define ASSERT(condition)                                                                          \
    (!ASSERTS_ON || (condition) ? (void)0 : ASSERTION_FAILED("assertion failed: " #condition))

#endif
