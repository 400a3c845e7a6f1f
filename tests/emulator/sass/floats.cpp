// Instructions on floating-point numbers. Compiled with -frounding-math, as some round otherwise.
#include "machine.h"

#include <cfenv>
#include <cmath>

namespace sass {
namespace {

// The instruction's direction of rounding holds while one of these lives.
struct Rounding {
    const int direction;
    explicit Rounding(const Step &step)
        : direction(step.has(DOT_RM) || step.has(DOT_FLOOR)   ? FE_DOWNWARD
                    : step.has(DOT_RP) || step.has(DOT_CEIL)  ? FE_UPWARD
                    : step.has(DOT_RZ) || step.has(DOT_TRUNC) ? FE_TOWARDZERO
                                                              : FE_TONEAREST) {
        if (direction != FE_TONEAREST) std::fesetround(direction);
    }
    ~Rounding() {
        if (direction != FE_TONEAREST) std::fesetround(FE_TONEAREST);
    }
    Rounding(const Rounding &) = delete;
    Rounding &operator=(const Rounding &) = delete;
};

template <typename Real>
std::array<Real, LANES> reals(Step &step, int place) {
    if constexpr (sizeof(Real) == 4)
        return step.floats(place);
    else
        return step.doubles(place);
}

enum Operation { SUM, PRODUCT, FUSED };

template <typename Real, Operation operation>
void calculate(Step &step) {
    const auto a = reals<Real>(step, 1);
    const auto b = reals<Real>(step, 2);
    const auto c = operation == FUSED ? reals<Real>(step, 3) : a;
    const Rounding rounding(step);
    step.set(0, each_lane([&](int lane) {
                 if (operation == FUSED) return std::fma(a[lane], b[lane], c[lane]);
                 return operation == SUM ? a[lane] + b[lane] : a[lane] * b[lane];
             }));
}

template <typename Real>
void compare(Step &step) {
    const auto a = reals<Real>(step, 2);
    const auto b = reals<Real>(step, 3);
    if (step.has(DOT_MIN) || step.has(DOT_MAX)) {
        // Whether to take the first, and whether both are NaN.
        step.set_flags(0, lanes_where([&](int lane) {
                           return std::isnan(b[lane]) ||
                                  (step.has(DOT_MIN) ? a[lane] < b[lane] : a[lane] > b[lane]);
                       }));
        return step.set_flags(
            1, lanes_where([&](int lane) { return std::isnan(a[lane]) && std::isnan(b[lane]); }));
    }
    step.set_combined(step.compare(lanes_where([&](int lane) { return a[lane] < b[lane]; }),
                                   lanes_where([&](int lane) { return a[lane] == b[lane]; }),
                                   lanes_where([&](int lane) { return a[lane] > b[lane]; })),
                      4);
}

// -0.0 counts as less than 0.0.
float extreme(const Step &step, float a, float b, bool takes_min) {
    if (a != a || b != b) return step.has(DOT_NAN) ? NAN : a == a ? a : b;
    return (a == b ? std::signbit(a) : a < b) == takes_min ? a : b;
}

void float_extreme(Step &step) {
    const Floats a = step.floats(1);
    const Floats b = step.floats(2);
    const Mask takes_min = step.flags(3);
    step.set(0, each_lane([&](int lane) {
                 return extreme(step, a[lane], b[lane], takes_min >> lane & 1);
             }));
}

float half_value(uint32_t bits, bool is_bfloat16) {
    return is_bfloat16 ? __builtin_bit_cast(float, bits << 16)
                       : (float)__builtin_bit_cast(_Float16, (uint16_t)bits);
}

uint32_t half_bits(float value, bool is_bfloat16) {
    if (value != value) return 0x7FFF;
    if (!is_bfloat16) return __builtin_bit_cast(uint16_t, (_Float16)value);
    const auto bits = __builtin_bit_cast(uint32_t, value);
    return (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
}

// A constant pair is listed as two numbers, the upper half first.
Words constant_pair(const Step &step, int place, bool is_bfloat16) {
    const uint32_t pair = half_bits((float)step.operand(place).real, is_bfloat16) << 16 |
                          half_bits((float)step.operand(place + 1).real, is_bfloat16);
    return each_lane([&](int) { return pair; });
}

void pair_extreme(Step &step) {
    const bool is_bfloat16 = step.has(DOT_BF16_V2);
    const Mask takes_min = step.flags(step.count() - 1);
    Words pairs = step.words(1);
    for (int place = 2; place < step.count() - 1; place++) {
        const bool is_constant = step.operand(place).kind == Operand::NUMBER;
        const Words others =
            is_constant ? constant_pair(step, place, is_bfloat16) : step.words(place);
        place += is_constant;
        pairs = each_lane([&](int lane) {
            uint32_t pair = 0;
            for (int shift : {0, 16})
                pair |= half_bits(extreme(step, half_value(pairs[lane] >> shift, is_bfloat16),
                                          half_value(others[lane] >> shift, is_bfloat16),
                                          takes_min >> lane & 1),
                                  is_bfloat16)
                        << shift;
            return pair;
        });
    }
    step.set(0, pairs);
}

// Compilers use it to widen one half, by adding -0.0.
void add_halves(Step &step) {
    if (!step.has(DOT_F32)) throw Fault{"an unknown form"};
    Floats sums = each_lane([](int) { return -0.0F; });
    for (int place : {1, 2}) {
        const Words pairs = step.plain_words(place);
        const Operand &source = step.operand(place);
        for (int lane = 0; lane < LANES; lane++)
            sums[lane] += half_value(pairs[lane] >> (source.upper_half ? 16 : 0), false) *
                          (source.negated ? -1.0F : 1.0F);
    }
    step.set(0, sums);
}

// Compilers use it to load a constant, as -0.0 * 0.0 plus two halves.
void load_halves(Step &step) {
    if (step.count() != 5 || step.operand(1).index != ZERO) throw Fault{"an unknown form"};
    step.set(0, constant_pair(step, 3, false));
}

void pack_halves(Step &step) {
    const Floats upper = step.floats(1);
    const Floats lower = step.floats(2);
    const bool is_bfloat16 = step.has(DOT_BF16);
    step.set(0, each_lane([&](int lane) {
                 return half_bits(upper[lane], is_bfloat16) << 16 |
                        half_bits(lower[lane], is_bfloat16);
             }));
}

void select(Step &step) {
    const Words choices[] = {__builtin_bit_cast(Words, step.floats(2)),
                             __builtin_bit_cast(Words, step.floats(1))};
    const Mask flags = step.flags(3);
    step.set(0, each_lane([&](int lane) { return choices[flags >> lane & 1][lane]; }));
}

// Whether a division must take its slow path. The hardware's exact test is not published. This one
// passes only quotients whose every step stays in the normal range.
void check_division(Step &step) {
    const Floats a = step.floats(1);
    const Floats b = step.floats(2);
    step.set_flags(0, lanes_where([&](int lane) {
                       if (!std::isnormal(a[lane]) || !std::isnormal(b[lane])) return true;
                       const int top = std::ilogb(a[lane]);
                       const int bottom = std::ilogb(b[lane]);
                       return top < -102 || std::abs(bottom) > 124 || std::abs(top - bottom) > 124;
                   }));
}

// These are rounded correctly here, and may be off by two units on a GPU.
void approximate(Step &step) {
    if (step.has(DOT_RCP64H)) {
        const Words upper = step.words(1);
        const bool is_number = step.operand(1).kind == Operand::NUMBER;
        return step.set(0, each_lane([&](int lane) {
                            const double value =
                                is_number ? step.operand(1).real
                                          : __builtin_bit_cast(double, (uint64_t)upper[lane] << 32);
                            return (uint32_t)(__builtin_bit_cast(uint64_t, 1 / value) >> 32);
                        }));
    }
    const Floats values = step.floats(1);
    const auto flush = [](float x) { return std::fpclassify(x) == FP_SUBNORMAL ? x * 0 : x; };
    step.set(0, each_lane([&](int lane) {
                 const double x = flush(values[lane]);
                 return flush((float)(step.has(DOT_EX2)   ? std::exp2(x)
                                      : step.has(DOT_RCP) ? 1 / x
                                                          : 1 / std::sqrt(x)));
             }));
}

Doubles source_of_conversion(Step &step, bool is_double) {
    if (is_double) return step.doubles(1);
    const Floats values = step.floats(1);
    return each_lane([&](int lane) { return (double)values[lane]; });
}

template <typename Values>
void set_converted(Step &step, const Values &values, bool to_double) {
    const Rounding rounding(step);
    if (to_double)
        step.set(0, each_lane([&](int lane) { return (double)values[lane]; }));
    else
        step.set(0, each_lane([&](int lane) { return (float)values[lane]; }));
}

void float_to_float(Step &step) {
    const Modifier to = step.instruction.first_modifier;
    const Doubles values = source_of_conversion(step, to != DOT_F64 && step.has(DOT_F64));
    if (to == DOT_F16)
        step.set(0, each_lane([&](int lane) { return half_bits((float)values[lane], false); }));
    else
        set_converted(step, values, to == DOT_F64);
}

void round_to_whole(Step &step) {
    const Floats values = step.floats(1);
    const Rounding rounding(step);
    step.set(0, each_lane([&](int lane) { return std::nearbyint(values[lane]); }));
}

// Saturates. NaN gives 0 from 32 bits to 32, and otherwise the top bit alone.
void float_to_integer(Step &step) {
    const Doubles values = source_of_conversion(step, step.has(DOT_F64));
    const int bits = step.has(DOT_S64) || step.has(DOT_U64) ? 64 : 32;
    const __int128 count = (__int128)1 << bits;
    const __int128 least = step.has(DOT_U32) || step.has(DOT_U64) ? 0 : -count / 2;
    const Rounding rounding(step);
    const Wides results = each_lane([&](int lane) {
        if (std::isnan(values[lane]))
            return bits == 64 || step.has(DOT_F64) ? (uint64_t)(count / 2) : 0;
        const auto whole = (__int128)std::nearbyint(std::clamp(values[lane], -0x1p70, 0x1p70));
        return (uint64_t)std::clamp(whole, least, least + count - 1);
    });
    if (bits == 64)
        step.set(0, results);
    else
        step.set(0, each_lane([&](int lane) { return (uint32_t)results[lane]; }));
}

void integer_to_float(Step &step) {
    const bool is_long = step.has(DOT_S64) || step.has(DOT_U64);
    const Words words = step.words(1);
    const Wides wides = is_long ? step.wides(1) : Wides{};
    set_converted(step, each_lane([&](int lane) -> long double { // which holds any of them exactly
                      if (step.has(DOT_U64)) return wides[lane];
                      if (step.has(DOT_S64)) return (int64_t)wides[lane];
                      if (step.has(DOT_U32)) return words[lane];
                      return (int32_t)words[lane];
                  }),
                  step.has(DOT_F64));
}

#define COMPARISONS "EQ NE LT LE GT GE EQU NEU LTU LEU GTU GEU NAN NUM AND OR XOR"

} // namespace

const Opcodes FLOAT_OPCODES = {
    {"FADD", "FTZ RM RP RZ", FLOAT, calculate<float, SUM>},
    {"FMUL", "FTZ RM RP RZ", FLOAT, calculate<float, PRODUCT>},
    {"FFMA", "FTZ RM RP RZ", FLOAT, calculate<float, FUSED>},
    {"DADD", "RM RP RZ", DOUBLE, calculate<double, SUM>},
    {"DMUL", "RM RP RZ", DOUBLE, calculate<double, PRODUCT>},
    {"DFMA", "RM RP RZ", DOUBLE, calculate<double, FUSED>},
    {"FSETP", COMPARISONS " FTZ", INTEGER, compare<float>},
    {"DSETP", COMPARISONS " MIN MAX", DOUBLE, compare<double>},
    {"FMNMX", "FTZ NAN", INTEGER, float_extreme},
    {"HMNMX2 VHMNMX", "BF16_V2 NAN", INTEGER, pair_extreme},
    {"HADD2", "F32", MULTIPLIER, add_halves},
    {"HFMA2", "MMA", MULTIPLIER, load_halves},
    {"F2FP", "F16 BF16 F32 PACK_AB", INTEGER, pack_halves},
    {"FSEL", "", INTEGER, select},
    {"FCHK", "", TRANSCENDENTAL, check_division},
    {"MUFU", "EX2 RCP RCP64H RSQ", TRANSCENDENTAL, approximate},
    {"F2F", "F16 F32 F64 RM RP RZ", TRANSCENDENTAL, float_to_float},
    {"FRND", "CEIL FLOOR TRUNC", TRANSCENDENTAL, round_to_whole},
    {"F2I", "FTZ NTZ F64 U32 S64 U64 CEIL FLOOR TRUNC", TRANSCENDENTAL, float_to_integer},
    {"I2F", "F64 U32 S64 U64 RM RP RZ", TRANSCENDENTAL, integer_to_float},
    {"I2FP", "F32 S32 U32 RZ", INTEGER, integer_to_float},
};

} // namespace sass
