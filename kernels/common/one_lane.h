// The lane operations that weight.h is written in, on one float at a time. GPU threads and the
// scalar CPU path use these; each instruction set has its own.
#ifndef SAMPLER_COMMON_ONE_LANE_H
#define SAMPLER_COMMON_ONE_LANE_H

#include "portable.h"

typedef float Floats;
typedef uint32_t Words;
typedef bool Flags;

SHARED Floats splat(float value) { return value; }
SHARED float first_lane(Floats values) { return values; }
SHARED Words as_words(Floats values) { return bits_of(values); }
SHARED Floats as_floats(Words words) { return float_of(words); }
SHARED Floats fused(Floats a, Floats b, Floats c) { return fmaf(a, b, c); }
SHARED Flags at_least(Floats a, Floats b) { return a >= b; }
SHARED Flags above(Floats a, Floats b) { return a > b; }
SHARED Floats choose(Flags flags, Floats yes, Floats no) { return flags ? yes : no; }
SHARED Floats or_zero(Flags flags, Floats values) { return flags ? values : 0.0F; }

#endif
