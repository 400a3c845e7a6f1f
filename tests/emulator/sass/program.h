// A kernel's machine code, decoded from nvdisasm's listing.
#ifndef EMULATOR_SASS_PROGRAM_H
#define EMULATOR_SASS_PROGRAM_H

#include <bitset>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <vector>

namespace sass {

using Fault = std::runtime_error;

constexpr int INSTRUCTION_BYTES = 16;
// Uniform registers and predicates follow the others, and hold their value in every lane.
constexpr int ZERO = 255, FIRST_UNIFORM = 256, UNIFORM_ZERO = FIRST_UNIFORM + 63, REGISTERS = 320;
constexpr int TRUE = 7, FIRST_UNIFORM_PREDICATE = 8, PREDICATES = 16;

// clang-format off
#define MODIFIERS(M) \
    M(32) M(64) M(128) M(ADD) M(ALL) M(AND) M(ANY) M(ARRIVE) M(ASYNC) M(BF16) M(BF16_V2) M(BFLY) \
    M(CEIL) M(CLEAR) M(COLLECTIVE) M(CONSTANT) M(CONV) M(CTA) M(DEFER_BLOCKING) M(DIV) M(DOWN) M(E) \
    M(EF) M(EQ) M(EQU) M(EX) M(EX2) M(EXCH) M(F16) M(F32) M(F64) M(FLOOR) M(FTZ) M(GE) M(GEU) M(GPU) \
    M(GT) M(GTU) M(HI) M(IADD) M(IDX) M(INC) M(IVALL) M(L) M(LE) M(LEU) M(LT) M(LTU) M(LU) M(LUT) M(MAX) \
    M(MIN) M(MMA) M(MOV) M(NAN) M(NE) M(NEU) M(NODEC) M(NOINC) M(NTZ) M(NUM) M(OR) M(PACK_AB) M(PF2) \
    M(PHASECHK) M(POPC) M(R) M(RCP) M(RCP64H) M(REL) M(RELU) M(RM) M(RP) M(RSQ) M(RZ) M(S) M(S8) M(S16) \
    M(S32) M(S64) M(SC) M(SH) M(SHL) M(STRONG) M(SUM) M(SX32) M(SYNC) M(SYS) M(TRANS64) M(TRAP) \
    M(TRUNC) M(TRYWAIT) M(U) M(U8) M(U16) M(U32) M(U64) M(UP) M(VIEW) M(W) M(WIDE) M(X) M(XOR)
// clang-format on
#define AS_MODIFIER(name) DOT_##name,
enum Modifier { MODIFIERS(AS_MODIFIER) MODIFIER_COUNT };

enum class Special { thread, block, block_in_cluster, lane, lower_lanes, shared_window, zero };

struct Operand {
    enum Kind {
        REGISTER,
        PREDICATE,
        NUMBER,
        CONSTANT,
        ADDRESS,
        SPECIAL,
        CONVERGENCE
    } kind = NUMBER;
    int index = ZERO; // of a register, predicate or convergence barrier; or a Special
    bool negated = false, inverted = false, absolute = false;
    bool upper_half = false;
    int64_t integer = 0; // a number, an offset, or a label's place
    double real = 0;
    // A place in memory is index * scale + uniform + integer.
    int bank = 0, scale = 1, uniform = UNIFORM_ZERO;
    bool is_wide = false, is_narrow = false; // where the listing says how many bits `index` has
};

// The units that an instruction keeps busy.
enum Pipe { NO_PIPE, INTEGER, MULTIPLIER, FLOAT, DOUBLE, TRANSCENDENTAL, PIPES };

struct Step;

struct Opcode {
    const char *names;     // with spaces between
    const char *modifiers; // all that `run` knows the meaning of
    Pipe pipe;
    void (*run)(Step &);
};
using Opcodes = std::vector<Opcode>;
extern const Opcodes INTEGER_OPCODES, FLOAT_OPCODES, MEMORY_OPCODES, CONTROL_OPCODES;

constexpr int SCOREBOARDS = 6;

struct Instruction {
    const Opcode *opcode;
    Pipe pipe;
    Operand guard;
    std::vector<Operand> operands;
    std::bitset<MODIFIER_COUNT> modifiers;
    Modifier first_modifier;
    // The compiler's schedule. A scoreboard from SCOREBOARDS up is none.
    int stall, result_scoreboard, source_scoreboard, awaited_scoreboards;
    std::string text;
};

struct Program {
    int architecture, registers;
    std::vector<Instruction> code;
    std::string constants; // bank 2: doubles and jump tables
};

// Throws for anything in the listing that the interpreter does not know.
std::vector<Instruction> decode(const std::string &listing);

} // namespace sass

#endif
