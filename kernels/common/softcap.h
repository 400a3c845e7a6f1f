// cap * tanh(x / cap), in operations that each round to float32, so that it has the same bits
// everywhere, NumPy included.
#ifndef SAMPLER_COMMON_SOFTCAP_H
#define SAMPLER_COMMON_SOFTCAP_H

#include "lanes.h"
#include "task.h"

INLINE float softcap_of(const Task *task) { return task->settings[ARG_SOFTCAP].real; }
INLINE bool has_softcap(const Task *task) { return softcap_of(task) != 0.0F; }

INLINE Floats quartic_from_one(Floats x, float a, float b, float c, float d) {
    return (((splat(d) * x + splat(c)) * x + splat(b)) * x + splat(a)) * x + splat(1.0F);
}

// Within a relative 5e-7. Infinities and NaN stay as they are, so a masked token stays masked.
INLINE Floats softcapped(Floats logits, float cap) {
    const Floats z = logits / splat(cap);
    // From tools/polynomials.py: tanh(z) / z for z up to 9, where tanh(z) rounds to 1.
    const Floats square = choose(above(z * z, splat(81.0F)), splat(81.0F), z * z);
    const Floats ratio =
        quartic_from_one(square, 0x1.121a8p-3F, 0x1.ca9e12p-9F, 0x1.5aa1dap-16F, 0x1.cd157ep-27F) /
        quartic_from_one(square, 0x1.de628ep-2F, 0x1.a82f0ap-6F, 0x1.591626p-12F, 0x1.a3007ep-21F);
    const Floats size = as_floats(as_words(logits) & 0x7FFFFFFFU);
    const Floats capped = choose(above(size * ratio, splat(cap)), splat(cap), size * ratio);
    return choose(at_least(splat(FLT_MAX), size),
                  as_floats(as_words(capped) | (as_words(logits) & 0x80000000U)), logits);
}

// The derivative, from the result. It is 0 for an infinity.
INLINE Floats softcap_slopes(Floats capped, float cap) {
    const Floats ratio = capped / splat(cap);
    const Floats slopes = fused(-ratio, ratio, splat(1.0F));
    return or_zero(above(slopes, splat(0.0F)), slopes);
}

#endif
