// BEGIN_TARGET compiles all that follows for an instruction set, so that the build needs no flags
// per file. Clang wants the source file to close it with END_TARGET.
#ifndef SAMPLER_COMMON_LANES_TARGET_H
#define SAMPLER_COMMON_LANES_TARGET_H

// System headers come first: their declarations must not take the target.
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PRAGMA(text) _Pragma(#text)
#ifdef __clang__
#define BEGIN_TARGET(features)                                                                     \
    PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define END_TARGET PRAGMA(clang attribute pop)
#else
#define BEGIN_TARGET(features) PRAGMA(GCC target(features))
#define END_TARGET
#endif

#endif
