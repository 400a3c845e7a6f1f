// Reads and writes an instruction's operands.
#include "machine.h"

#include <cmath>
#include <cstring>

namespace sass {
namespace {

int part_of(int index, int part) {
    return index == ZERO || index == UNIFORM_ZERO ? index : index + part;
}

uint64_t pair_at(const Warp &warp, int index, int lane) {
    return (uint64_t)warp.registers[part_of(index, 1)][lane] << 32 | warp.registers[index][lane];
}

template <typename Real, typename Bits>
std::array<Real, LANES> reals_of(const Operand &operand, const std::array<Bits, LANES> &bits) {
    return each_lane([&](int lane) {
        if (operand.kind == Operand::NUMBER) return (Real)operand.real;
        Real value = __builtin_bit_cast(Real, bits[lane]);
        if (operand.absolute) value = std::fabs(value);
        return operand.negated ? -value : value;
    });
}

float flushed(float value) {
    return std::fpclassify(value) == FP_SUBNORMAL ? std::copysign(0.0F, value) : value;
}

} // namespace

const char *Step::constant(int bank, uint32_t offset, size_t bytes, Cycles &arrival) {
    const std::string &contents = bank == 0 ? machine.bank_0 : machine.program.constants;
    if ((bank != 0 && bank != 2) || offset + bytes > contents.size() || offset % bytes != 0)
        throw Fault{"a constant is out of bounds or misaligned"};
    if (bank == 0) std::fill_n(machine.bytes_of_bank_0_read.begin() + offset, bytes, true);
    const int line = bank << 16 | (int)(offset / CONSTANT_LINE_BYTES);
    auto &lines = multiprocessor().constant_lines;
    arrival =
        std::max(arrival, lines.try_emplace(line, warp.now + latency::CONSTANT_MISS).first->second);
    return contents.data() + offset;
}

Words Step::plain_words(int place, int part) {
    const Operand &source = operand(place);
    if (source.kind == Operand::REGISTER) return warp.registers[part_of(source.index, part)];
    auto word = (uint32_t)(source.integer >> 32 * part);
    if (source.kind == Operand::CONSTANT) {
        Cycles arrival = 0;
        const uint32_t offset = (uint32_t)addresses(place)[0] + 4 * part;
        memcpy(&word, constant(source.bank, offset, sizeof word, arrival), sizeof word);
        warp.wait_until(arrival, FETCHES);
    } else if (source.kind != Operand::NUMBER) {
        throw Fault{"an operand of an unexpected kind"};
    }
    return each_lane([&](int) { return word; });
}

Words Step::words(int place) {
    Words values = plain_words(place);
    const uint32_t one = operand(place).negated;
    if (one || operand(place).inverted)
        for (uint32_t &value : values) value = ~value + one;
    return values;
}

static Wides plain_wides(Step &step, int place) {
    const Words low = step.plain_words(place);
    const Words high = step.plain_words(place, 1);
    return each_lane([&](int lane) { return (uint64_t)high[lane] << 32 | low[lane]; });
}

Wides Step::wides(int place) {
    Wides values = plain_wides(*this, place);
    const uint64_t one = operand(place).negated;
    if (one || operand(place).inverted)
        for (uint64_t &value : values) value = ~value + one;
    return values;
}

Floats Step::floats(int place) {
    Floats values = reals_of<float>(operand(place), plain_words(place));
    if (has(DOT_FTZ))
        for (float &value : values) value = flushed(value);
    return values;
}

Doubles Step::doubles(int place) {
    return reals_of<double>(operand(place), plain_wides(*this, place));
}

Mask flags_of(const Warp &warp, const Operand &predicate) {
    if (predicate.kind != Operand::PREDICATE) throw Fault{"an operand of an unexpected kind"};
    const Mask mask = warp.predicates[predicate.index];
    return predicate.inverted ? ~mask : mask;
}

Mask Step::flags(int place) const { return flags_of(warp, operand(place)); }

Wides Step::addresses(int place) const {
    const Operand &at = operand(place);
    const bool is_global = has(DOT_E);
    const uint64_t base =
        at.integer + (is_global ? pair_at(warp, at.uniform, 0) : warp.registers[at.uniform][0]);
    return each_lane([&](int lane) {
        const uint64_t own = at.is_wide ? pair_at(warp, at.index, lane)
                                        : (uint64_t)warp.registers[at.index][lane] * at.scale;
        return is_global || at.is_wide ? base + own : (uint32_t)(base + own);
    });
}

void Step::set(int place, const Words &values, int part) {
    const int index = part_of(operand(place).index, part);
    if (index == ZERO || index == UNIFORM_ZERO) return;
    Words &target = warp.registers[index];
    if (index >= FIRST_UNIFORM)
        target.fill(values[__builtin_ctz(lanes)]);
    else if (lanes == ~0U)
        target = values;
    else
        for_lanes(lanes, [&](int lane) { target[lane] = values[lane]; });
}

void Step::set(int place, const Wides &values) {
    for (int part : {0, 1})
        set(place, each_lane([&](int lane) { return (uint32_t)(values[lane] >> 32 * part); }),
            part);
}

// Arithmetic gives one NaN.
void Step::set(int place, const Floats &values) {
    const bool flushes = has(DOT_FTZ);
    set(place, each_lane([&](int lane) {
            const float value = flushes ? flushed(values[lane]) : values[lane];
            return value == value ? __builtin_bit_cast(uint32_t, value) : 0x7FFFFFFFU;
        }));
}

void Step::set(int place, const Doubles &values) { set(place, __builtin_bit_cast(Wides, values)); }

void Step::set_flags(int place, Mask values) {
    const int index = operand(place).index;
    Mask &target = warp.predicates[index];
    if (index % FIRST_UNIFORM_PREDICATE == TRUE) return;
    if (index >= FIRST_UNIFORM_PREDICATE)
        target = values & lanes ? ~0U : 0;
    else
        target = (target & ~lanes) | (values & lanes);
}

Mask Step::compare(Mask less, Mask equal, Mask greater) const {
    const Mask unordered = ~(less | equal | greater);
    switch (instruction.first_modifier) {
    case DOT_EQ: return equal;
    case DOT_NE: return less | greater;
    case DOT_LT: return less;
    case DOT_LE: return less | equal;
    case DOT_GT: return greater;
    case DOT_GE: return greater | equal;
    case DOT_EQU: return equal | unordered;
    case DOT_NEU: return ~equal;
    case DOT_LTU: return less | unordered;
    case DOT_LEU: return ~greater;
    case DOT_GTU: return greater | unordered;
    case DOT_GEU: return ~less;
    case DOT_NAN: return unordered;
    case DOT_NUM: return ~unordered;
    default: throw Fault{"an unknown comparison"};
    }
}

// The second predicate gets the same of the opposite outcome.
void Step::set_combined(Mask outcome, int other_place) {
    const Mask other = flags(other_place);
    for (int place : {0, 1}) {
        const Mask own = place ? ~outcome : outcome;
        set_flags(place, has(DOT_OR) ? own | other : has(DOT_XOR) ? own ^ other : own & other);
    }
}

} // namespace sass
