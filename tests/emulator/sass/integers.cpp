// Instructions on integers, bits and predicates. A uniform one means what its namesake does.
#include "machine.h"

namespace sass {
namespace {

using Sum = unsigned __int128;

uint32_t bit(Mask mask, int lane) { return mask >> lane & 1; }

// Carries out come right after the result. Returns the place of the first source.
int skip_carries(const Step &step) {
    int place = 1;
    while (step.is_predicate(place)) place++;
    return place;
}

// A negated term is its complement plus one, which may carry.
uint64_t term(const Operand &operand, uint32_t word) {
    return operand.negated ? (uint64_t)~word + 1 : operand.inverted ? ~word : word;
}

void add_term(Step &step, int place, Wides &sums) {
    const Words words = step.plain_words(place);
    for (int lane = 0; lane < LANES; lane++) sums[lane] += term(step.operand(place), words[lane]);
}

// Adds the carries from `first_carry_in` on, and sets the result and the carries out.
void finish_sum(Step &step, int first_carry_in, Wides sums) {
    for (int place = first_carry_in; place < step.count(); place++)
        for_lanes(step.flags(place), [&](int lane) { sums[lane]++; });
    step.set(0, each_lane([&](int lane) { return (uint32_t)sums[lane]; }));
    for (int place = 1; step.is_predicate(place); place++)
        step.set_flags(place,
                       lanes_where([&](int lane) { return (int)(sums[lane] >> 32) >= place; }));
}

void add(Step &step) {
    int place = skip_carries(step);
    Wides sums = {};
    for (; place < step.count() && !step.is_predicate(place); place++) add_term(step, place, sums);
    finish_sum(step, place, sums);
}

void shift_and_add(Step &step) {
    const int first = skip_carries(step);
    const bool has_upper = step.has(DOT_HI) && !step.has(DOT_SX32);
    const Words low = step.plain_words(first);
    const Words high = has_upper ? step.plain_words(first + 2) : Words{};
    const int64_t shift = step.operand(first + 2 + has_upper).integer;
    Wides sums = each_lane([&](int lane) {
        const uint64_t whole = step.has(DOT_SX32) ? (uint64_t)(int64_t)(int32_t)low[lane]
                                                  : (uint64_t)high[lane] << 32 | low[lane];
        return term(step.operand(first), (uint32_t)(whole << shift >> (step.has(DOT_HI) ? 32 : 0)));
    });
    add_term(step, first + 1, sums);
    finish_sum(step, first + 3 + has_upper, sums);
}

void multiply_and_add(Step &step) {
    const int first = skip_carries(step);
    const Words a = step.words(first);
    const Words b = step.words(first + 1);
    if (!step.has(DOT_WIDE) && !step.has(DOT_HI)) {
        Wides sums = each_lane([&](int lane) { return (uint64_t)a[lane] * b[lane] & UINT32_MAX; });
        add_term(step, first + 2, sums);
        return finish_sum(step, first + 3, sums);
    }
    const Wides c = step.wides(first + 2);
    const Mask carry = step.has(DOT_X) ? step.flags(first + 3) : 0;
    const bool is_unsigned = step.has(DOT_U32);
    const auto sums = each_lane([&](int lane) {
        const uint64_t product = is_unsigned ? (uint64_t)a[lane] * b[lane]
                                             : (int64_t)(int32_t)a[lane] * (int32_t)b[lane];
        return (Sum)product + c[lane] + bit(carry, lane);
    });
    if (step.has(DOT_WIDE))
        step.set(0, each_lane([&](int lane) { return (uint64_t)sums[lane]; }));
    else
        step.set(0, each_lane([&](int lane) { return (uint32_t)(sums[lane] >> 32); }));
    if (first > 1) step.set_flags(1, lanes_where([&](int lane) { return sums[lane] >> 64; }));
}

// Maps words to unsigned ones in the same order, and back.
uint32_t sign_flip(const Step &step) { return step.has(DOT_U32) ? 0 : 0x80000000U; }

void compare(Step &step) {
    const Words a = step.words(2);
    const Words b = step.words(3);
    const uint32_t flip = sign_flip(step);
    const Mask less = lanes_where([&](int lane) { return (a[lane] ^ flip) < (b[lane] ^ flip); });
    const Mask equal = lanes_where([&](int lane) { return a[lane] == b[lane]; });
    Mask outcome = step.compare(less, equal, ~(less | equal));
    // Between equal upper halves, the lower ones have decided.
    if (step.has(DOT_EX)) outcome = (outcome & ~equal) | (step.flags(5) & equal);
    step.set_combined(outcome, 4);
}

// Of `values` and the operands from `first` on. The last operand says to take the minimum.
void set_extreme(Step &step, Words values, int first) {
    const Mask takes_min = step.flags(step.count() - 1);
    const uint32_t flip = sign_flip(step);
    for (int place = first; place < step.count() - 1; place++) {
        const Words others = step.words(place);
        for (int lane = 0; lane < LANES; lane++)
            if (((others[lane] ^ flip) < (values[lane] ^ flip)) == (bool)bit(takes_min, lane))
                values[lane] = others[lane];
    }
    if (step.has(DOT_RELU))
        for (uint32_t &value : values) value = std::max((int32_t)value, 0);
    step.set(0, values);
}

void add_then_extreme(Step &step) {
    const Words a = step.words(1);
    const Words b = step.words(2);
    set_extreme(step, each_lane([&](int lane) { return a[lane] + b[lane]; }), 3);
}

uint32_t look_up(uint32_t a, uint32_t b, uint32_t c, int64_t table) {
    uint32_t result = 0;
    for (int row = 0; row < 8; row++)
        result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) &
                  -(uint32_t)(table >> row & 1);
    return result;
}

void combine_bits(Step &step) {
    const int result = step.is_predicate(0);
    const Words a = step.words(result + 1);
    const Words b = step.words(result + 2);
    const Words c = step.words(result + 3);
    const int64_t table = step.operand(result + 4).integer;
    const Words values =
        each_lane([&](int lane) { return look_up(a[lane], b[lane], c[lane], table); });
    const Mask any = lanes_where([&](int lane) { return values[lane]; }) | step.flags(result + 5);
    step.set(result, values);
    if (result) step.set_flags(0, any);
}

void combine_flags(Step &step) {
    const Mask sources[] = {step.flags(2), step.flags(3), step.flags(4)};
    for (int place : {0, 1})
        step.set_flags(
            place, look_up(sources[0], sources[1], sources[2], step.operand(5 + place).integer));
}

template <uint32_t (*function)(const Step &, uint32_t, uint32_t, uint32_t)>
void lane_by_lane(Step &step) {
    Words sources[3] = {};
    for (int place = 1; place < step.count(); place++) sources[place - 1] = step.words(place);
    step.set(0, each_lane([&](int lane) {
                 return function(step, sources[0][lane], sources[1][lane], sources[2][lane]);
             }));
}

uint32_t funnel_shift(const Step &step, uint32_t low, uint32_t shift, uint32_t high) {
    const bool is_long = step.has(DOT_U64) || step.has(DOT_S64);
    shift = step.has(DOT_W) ? shift & (is_long ? 63 : 31) : std::min(shift, is_long ? 63U : 32U);
    uint64_t whole = (uint64_t)high << 32 | low;
    if (step.has(DOT_L))
        whole <<= shift;
    else
        whole = step.has(DOT_S32) || step.has(DOT_S64) ? (int64_t)whole >> shift : whole >> shift;
    return (uint32_t)(step.has(DOT_HI) ? whole >> 32 : whole);
}

uint32_t permute(const Step &, uint32_t low, uint32_t selectors, uint32_t high) {
    uint32_t result = 0;
    for (int byte = 0; byte < 4; byte++, selectors >>= 4) {
        const auto chosen = (int8_t)(((uint64_t)high << 32 | low) >> 8 * (selectors & 7));
        result |= (uint32_t)(uint8_t)(selectors & 8 ? chosen >> 7 : chosen) << 8 * byte;
    }
    return result;
}

uint32_t find_leading_one(const Step &step, uint32_t word, uint32_t, uint32_t) {
    if (word == 0) return ~0U;
    return step.has(DOT_SH) ? __builtin_clz(word) : 31 - __builtin_clz(word);
}

uint32_t reverse_bits(const Step &, uint32_t word, uint32_t, uint32_t) {
    return lanes_where([&](int place) { return bit(word, 31 - place); });
}

uint32_t extend(const Step &step, uint32_t word, uint32_t bits, uint32_t) {
    if (bits == 0 || bits >= 32) return bits ? word : 0;
    const uint32_t raised = word << (32 - bits);
    return step.has(DOT_U32) ? raised >> (32 - bits) : (int32_t)raised >> (32 - bits);
}

uint32_t run_of_ones(const Step &, uint32_t first, uint32_t count, uint32_t) {
    return (uint32_t)(((uint64_t{1} << std::min(count, 32U)) - 1) << std::min(first, 32U));
}

uint32_t copy(const Step &, uint32_t word, uint32_t, uint32_t) { return word; }
uint32_t count_ones(const Step &, uint32_t word, uint32_t, uint32_t) {
    return __builtin_popcount(word);
}
uint32_t magnitude(const Step &, uint32_t word, uint32_t, uint32_t) {
    return word >> 31 ? -word : word;
}

void select(Step &step) {
    const Words yes = step.words(1);
    const Words no = step.words(2);
    const Mask flags = step.flags(3);
    step.set(0, each_lane([&](int lane) { return bit(flags, lane) ? yes[lane] : no[lane]; }));
}

void pack_predicates(Step &step) {
    const Words others = step.words(2);
    const auto chosen = (uint32_t)step.operand(3).integer;
    step.set(0, each_lane([&](int lane) {
                 const Mask own = lanes_where([&](int index) {
                     return index < TRUE && bit(step.warp.predicates[index], lane);
                 });
                 return (others[lane] & ~chosen) | (own & chosen);
             }));
}

void unpack_predicates(Step &step) {
    const Words words = step.words(1);
    for_lanes((Mask)step.operand(2).integer & ((1U << TRUE) - 1), [&](int index) {
        const Mask values = lanes_where([&](int lane) { return bit(words[lane], index); });
        Mask &target = step.warp.predicates[index];
        target = (target & ~step.lanes) | (values & step.lanes);
    });
}

} // namespace

const Opcodes INTEGER_OPCODES = {
    {"MOV UMOV R2UR", "", INTEGER, lane_by_lane<copy>},
    {"IADD3 UIADD3 VIADD", "X", INTEGER, add},
    {"LEA ULEA", "HI SX32 X", INTEGER, shift_and_add},
    {"IMAD UIMAD", "HI IADD MOV SHL U32 WIDE X", MULTIPLIER, multiply_and_add},
    {"ISETP UISETP", "EQ NE LT LE GT GE AND OR XOR EX U32", INTEGER, compare},
    {"IMNMX VIMNMX VIMNMX3", "U32 RELU", INTEGER,
     [](Step &step) { set_extreme(step, step.words(1), 2); }},
    {"VIADDMNMX", "U32 RELU", INTEGER, add_then_extreme},
    {"IABS", "", INTEGER, lane_by_lane<magnitude>},
    {"LOP3 ULOP3", "LUT", INTEGER, combine_bits},
    {"PLOP3 UPLOP3", "LUT", INTEGER, combine_flags},
    {"SHF USHF", "L R W HI U32 S32 U64 S64", INTEGER, lane_by_lane<funnel_shift>},
    {"PRMT UPRMT", "", INTEGER, lane_by_lane<permute>},
    {"SGXT USGXT", "U32", INTEGER, lane_by_lane<extend>},
    {"BMSK UBMSK", "", INTEGER, lane_by_lane<run_of_ones>},
    {"FLO UFLO", "U32 SH", TRANSCENDENTAL, lane_by_lane<find_leading_one>},
    {"BREV UBREV", "", TRANSCENDENTAL, lane_by_lane<reverse_bits>},
    {"POPC UPOPC", "", TRANSCENDENTAL, lane_by_lane<count_ones>},
    {"SEL USEL", "", INTEGER, select},
    {"P2R", "", INTEGER, pack_predicates},
    {"R2P", "", INTEGER, unpack_predicates},
};

} // namespace sass
