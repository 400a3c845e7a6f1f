// The state of a card while it runs machine code, and one instruction's view of it.
//
// An instruction takes effect as it issues. Time only decides which warp issues next, so this finds
// no races: the emulator of the source does.
#ifndef EMULATOR_SASS_MACHINE_H
#define EMULATOR_SASS_MACHINE_H

#include "../cards.h"
#include "../emulator.h"
#include "program.h"
#include "timing.h"

#include <array>
#include <list>
#include <map>
#include <queue>
#include <set>
#include <unordered_map>
#include <utility>

namespace sass {

constexpr int LANES = 32;
constexpr uint32_t STACK_BYTES = 1024;
using Mask = uint32_t;
using Words = std::array<uint32_t, LANES>;
using Wides = std::array<uint64_t, LANES>;
using Floats = std::array<float, LANES>;
using Doubles = std::array<double, LANES>;

// The upper halves of generic addresses that are not in global memory.
constexpr uint32_t SHARED_WINDOW = 0xA0000000, CONSTANT_WINDOW = 0xB0000000;
constexpr int PEER_SHIFT = 24; // a shared address has its block's number from this bit up

// Serves one request at a time.
struct Queue {
    Cycles free = 0;
    Cycles pass(Cycles arrival, Cycles service) { return free = std::max(free, arrival) + service; }
};

struct Multiprocessor {
    int group, blocks = 0;
    Cycles schedulers[SCHEDULERS] = {}, pipes[SCHEDULERS][PIPES] = {}; // when each is free
    Queue shared, from_l2, to_l2, from_peers;
    std::unordered_map<int, Cycles> constant_lines; // when each arrives
    std::vector<Cycles> code_lines;                 // the same, or 0
};

// Some lanes of a warp that have diverged from the rest.
struct Fragment {
    int place;
    Mask lanes;
    int awaits; // a convergence barrier, or one of these
};
constexpr int AWAITS_NOTHING = -1, AWAITS_WARP = 16;

// Where a warp's time goes.
enum Wait { STALLS, RESULTS, ISSUE, FETCHES, BARRIERS, WAITS };

struct Phase {
    const char *end;
    int64_t instructions;
    Cycles waits[WAITS];
};

struct Block;

struct Warp {
    Block *block;
    int index;
    Words registers[REGISTERS];
    Mask predicates[PREDICATES];
    Mask convergence[AWAITS_WARP + 1]; // the lanes that each barrier waits for
    std::vector<char> stacks;          // lane after lane, once one is used
    int place = 0;
    Mask active = ~0U, alive = ~0U;
    std::vector<Fragment> parked;
    int cluster_arrivals = 0;
    bool is_asleep = false, has_fenced = false;

    Cycles now = 0, stores_done = 0, scoreboards[SCOREBOARDS] = {};
    Phase phase = {};
    std::vector<Phase> phases;
    int64_t instructions = 0, stalls = 0, before_first_load = 0, exchanges = 0, gpu_fences = 0;

    void wait_until(Cycles time, Wait reason) {
        if (time <= now) return;
        phase.waits[reason] += time - now;
        now = time;
    }
    void end_phase(const char *end) {
        phase.end = end;
        phases.push_back(std::exchange(phase, {}));
    }
};

struct Barrier {
    int arrivals = 0;
    Cycles latest = 0;
    std::vector<Warp *> sleepers;
};

// An mbarrier, for one phase.
struct Mailbox {
    int arrivals_due;
    int64_t bytes_due = 0;
    Barrier waiting = {};
    bool is_complete() const { return arrivals_due == 0 && bytes_due == 0; }
};

struct Cluster;

struct Block {
    Cluster *cluster;
    uint32_t index, peer;
    Multiprocessor *multiprocessor;
    std::vector<char> memory;
    std::vector<Warp> warps;
    int living_warps;
    std::map<uint32_t, Barrier> barriers;
    std::map<uint32_t, Mailbox> mailboxes;
    std::vector<bool> code_lines; // those that it ran
};

struct Cluster {
    std::vector<Block> blocks;
    int living_warps = 0;
    std::map<int, Barrier> barriers; // by their number, from 1
    int barriers_passed = 0;
};

struct Sector {
    Cycles arrival;
    int64_t loaded_before; // how many sectors were, which tells whether it has been evicted
};

struct Machine {
    const Program &program;
    const emulator::Grid &grid;
    const emulator::Model &model;
    std::string bank_0;
    size_t parameter_start, shared_start;
    std::vector<Multiprocessor> multiprocessors = {};
    Queue l2 = {}, memory = {};
    std::unordered_map<uint64_t, Sector> &sectors; // which outlast a launch
    int64_t &sectors_loaded;
    std::vector<bool> bytes_of_bank_0_read = {};
    int64_t double_instructions = 0;

    struct Turn {
        Cycles time;
        int64_t ticket; // of equal times, the earlier goes first
        Warp *warp;
        bool operator<(const Turn &other) const {
            return time != other.time ? time > other.time : ticket > other.ticket;
        }
    };
    std::priority_queue<Turn> turns = {};
    int64_t tickets = 0;

    void schedule(Warp &warp) { turns.push({warp.now, tickets++, &warp}); }
};

template <typename Function>
auto each_lane(Function function) {
    std::array<decltype(function(0)), LANES> values;
    for (int lane = 0; lane < LANES; lane++) values[lane] = function(lane);
    return values;
}

template <typename Test>
Mask lanes_where(Test test) {
    Mask mask = 0;
    for (int lane = 0; lane < LANES; lane++) mask |= (Mask)(bool)test(lane) << lane;
    return mask;
}

template <typename Action>
void for_lanes(Mask mask, Action action) {
    for (; mask; mask &= mask - 1) action(__builtin_ctz(mask));
}

// One warp's run of one instruction. Operands are named by their place in the listing.
struct Step {
    Machine &machine;
    Warp &warp;
    const Instruction &instruction;
    Mask lanes; // that are active and pass the guard
    Cycles latency = latency::ARITHMETIC;

    bool has(Modifier modifier) const { return instruction.modifiers[modifier]; }
    int count() const { return (int)instruction.operands.size(); }
    const Operand &operand(int place) const { return instruction.operands.at(place); }
    bool is_predicate(int place) const { return operand(place).kind == Operand::PREDICATE; }
    Multiprocessor &multiprocessor() const { return *warp.block->multiprocessor; }

    // operands.cpp
    Words plain_words(int place, int part = 0); // with no sign or complement applied
    Words words(int place);
    Wides wides(int place);
    Floats floats(int place);
    Doubles doubles(int place);
    Mask flags(int place) const;
    Wides addresses(int place) const;
    void set(int place, const Words &values, int part = 0);
    void set(int place, const Wides &values);
    void set(int place, const Floats &values);
    void set(int place, const Doubles &values);
    void set_flags(int place, Mask values);
    // Returns the constant's place, and raises `arrival` to when it is on the multiprocessor.
    const char *constant(int bank, uint32_t offset, size_t bytes, Cycles &arrival);
    // For comparisons. Each mask holds the lanes with that outcome.
    Mask compare(Mask less, Mask equal, Mask greater) const;
    void set_combined(Mask outcome, int other_place);
};

Mask flags_of(const Warp &warp, const Operand &predicate);

// control.cpp
void wake(Machine &machine, Barrier &barrier, Cycles delay, const char *phase);
void sleep_at(Barrier &barrier, Warp &warp);

// schedule.cpp
void run_program(const Program &program, const emulator::Grid &grid);

} // namespace sass

#endif
