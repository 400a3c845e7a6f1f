// Chooses the lane operations that weights, edits and the CPU's loops are written in. A source file
// asks for an instruction set by defining its macro, and otherwise gets one float at a time.
#ifndef SAMPLER_COMMON_LANES_H
#define SAMPLER_COMMON_LANES_H

#if defined(ISA_AVX512)
#include "lanes/avx512.h"
#elif defined(ISA_AVX2)
#include "lanes/avx2.h"
#elif defined(ISA_NEON)
#include "lanes/neon.h"
#elif defined(__cplusplus) // only GPU kernels are C++, and they need none of the CPU's extras
#include "lanes/one_lane.h"
#else
#include "lanes/scalar.h"
#endif

#endif
