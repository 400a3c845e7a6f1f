// A host program may have set flush-to-zero, a rounding direction or traps. Any of them would
// change our bits, and <fenv.h> takes longer to switch them than a short row takes to sample.
#ifndef SAMPLER_CPU_FLOAT_MODE_H
#define SAMPLER_CPU_FLOAT_MODE_H

#include <stdint.h>

#if defined(__x86_64__)
#define DEFAULT_FLOAT_MODE 0x1F80U
static inline uint64_t float_mode(void) { return __builtin_ia32_stmxcsr() & 0xFFC0U; }
static inline void set_float_mode(uint64_t mode) {
    const uint32_t word = (uint32_t)mode;
    __asm__ volatile("ldmxcsr %0" : : "m"(word) : "memory");
}
#elif defined(__aarch64__)
#define DEFAULT_FLOAT_MODE 0U
static inline uint64_t float_mode(void) {
    uint64_t mode = 0;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) {
    __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}
#else
#error "sampler supports x86-64 and 64-bit Arm"
#endif

// Returns the mode to hand to leave_default_float_mode.
static inline uint64_t enter_default_float_mode(void) {
    const uint64_t mode = float_mode();
    if (mode != DEFAULT_FLOAT_MODE) set_float_mode(DEFAULT_FLOAT_MODE);
    return mode;
}

static inline void leave_default_float_mode(uint64_t mode) {
    if (mode != DEFAULT_FLOAT_MODE) set_float_mode(mode);
}

#endif
