// Branches, divergence, barriers, and the operations across a warp's lanes.
#include "machine.h"

namespace sass {

void sleep_at(Barrier &barrier, Warp &warp) {
    warp.is_asleep = true;
    barrier.sleepers.push_back(&warp);
}

void wake(Machine &machine, Barrier &barrier, Cycles delay, const char *phase) {
    for (Warp *warp : std::exchange(barrier.sleepers, {})) {
        warp->wait_until(barrier.latest + delay, BARRIERS);
        warp->end_phase(phase);
        machine.schedule(*warp);
    }
}

namespace {

// ---- Divergence --------------------------------------------------------------------------------

// Lanes that wait for a barrier go on once all of its living lanes wait for it. Those at one place
// go on together.
void release_fragments(Warp &warp) {
    Mask waiting[AWAITS_WARP + 1] = {};
    for (const Fragment &fragment : warp.parked)
        if (fragment.awaits != AWAITS_NOTHING) waiting[fragment.awaits] |= fragment.lanes;
    std::vector<Fragment> released;
    for (auto fragment = warp.parked.begin(); fragment != warp.parked.end();) {
        const int barrier = fragment->awaits;
        if (barrier == AWAITS_NOTHING ||
            warp.convergence[barrier] & warp.alive & ~waiting[barrier]) {
            ++fragment;
            continue;
        }
        const auto twin =
            std::find_if(released.begin(), released.end(),
                         [&](const Fragment &other) { return other.place == fragment->place; });
        if (twin == released.end())
            released.push_back({fragment->place, fragment->lanes, AWAITS_NOTHING});
        else
            twin->lanes |= fragment->lanes;
        fragment = warp.parked.erase(fragment);
    }
    warp.parked.insert(warp.parked.end(), released.begin(), released.end());
}

// Sets some active lanes aside. Where none is left, runs those that were last free to run.
void park(Warp &warp, Fragment fragment) {
    warp.active &= ~fragment.lanes;
    if (fragment.lanes & warp.alive) warp.parked.push_back(fragment);
    if (warp.active || !warp.alive) return;
    release_fragments(warp);
    const auto next =
        std::find_if(warp.parked.rbegin(), warp.parked.rend(),
                     [](const Fragment &each) { return each.awaits == AWAITS_NOTHING; });
    if (next == warp.parked.rend()) throw Fault{"the lanes of a warp wait for each other"};
    if (next->place != warp.place) warp.wait_until(warp.now + latency::TAKEN_BRANCH, FETCHES);
    warp.place = next->place;
    warp.active = next->lanes;
    warp.parked.erase(std::next(next).base());
}

void jump(Warp &warp, Mask lanes, int64_t place) {
    if (lanes) park(warp, {(int)place, lanes, AWAITS_NOTHING});
}

void branch(Step &step) {
    Mask lanes = step.lanes;
    if (step.is_predicate(0)) lanes &= step.flags(0);
    if (step.has(DOT_DIV) || step.has(DOT_CONV)) {
        const Mask needed = step.count() > 1 && !step.is_predicate(0) ? step.words(0)[0] : ~0U;
        if ((bool)(needed & step.warp.alive & ~step.warp.active) != step.has(DOT_DIV)) lanes = 0;
    }
    jump(step.warp, lanes, step.operand(step.count() - 1).integer);
}

// For returns and jump tables, whose registers hold bytes from the kernel's start.
void branch_indirectly(Step &step) {
    const Words targets = step.plain_words(0);
    for (Mask left = step.lanes; left;) {
        const uint32_t target = targets[__builtin_ctz(left)];
        const Mask same = left & lanes_where([&](int lane) { return targets[lane] == target; });
        left &= ~same;
        jump(step.warp, same, target / INSTRUCTION_BYTES);
    }
}

void synchronise_warp(Step &step) {
    const bool names_lanes = step.count() > step.has(DOT_COLLECTIVE);
    step.warp.convergence[AWAITS_WARP] =
        names_lanes ? step.words(0)[__builtin_ctz(step.lanes)] : ~0U;
    park(step.warp, {step.warp.place, step.lanes, AWAITS_WARP});
}

void move_convergence(Step &step) {
    const bool saves = step.operand(1).kind == Operand::CONVERGENCE;
    Mask &lanes = step.warp.convergence[step.operand(saves).index];
    if (saves) step.set(0, each_lane([&](int) { return lanes; }));
    if (!saves) lanes = step.words(1)[__builtin_ctz(step.lanes)];
    if (step.has(DOT_CLEAR)) lanes = 0;
}

// ---- Barriers ----------------------------------------------------------------------------------

// Each thread arrives on its own. So where some lanes are elsewhere, these wait and try again.
bool is_whole_warp(Step &step) {
    if (step.lanes == step.warp.alive) return true;
    step.warp.convergence[AWAITS_WARP] = ~0U;
    park(step.warp, {step.warp.place - 1, step.lanes, AWAITS_WARP});
    return false;
}

void arrive(Barrier &barrier, const Warp &warp) {
    barrier.arrivals++;
    barrier.latest = std::max(barrier.latest, warp.now);
}

void open_if_complete(Machine &machine, Barrier &barrier, int warps) {
    if (barrier.arrivals < warps) return;
    wake(machine, barrier, latency::BLOCK_BARRIER, "block barrier");
    barrier.arrivals = 0;
}

// A register holds the barrier's number, and from bit 16 how many threads take part.
void block_barrier(Step &step) {
    if (!is_whole_warp(step)) return;
    Block &block = *step.warp.block;
    const uint32_t word = step.words(0)[0];
    const bool is_packed = step.operand(0).kind == Operand::REGISTER;
    const uint32_t threads = is_packed ? word >> 16 : step.count() > 1 ? step.words(1)[0] : 0;
    Barrier &barrier = block.barriers[word & 15];
    arrive(barrier, step.warp);
    sleep_at(barrier, step.warp);
    open_if_complete(step.machine, barrier, threads ? (int)threads / LANES : block.living_warps);
}

void open_cluster_barrier(Machine &machine, Cluster &cluster, int number) {
    for (const Block &block : cluster.blocks)
        for (const Warp &warp : block.warps)
            if (warp.alive && warp.cluster_arrivals < number) return;
    cluster.barriers_passed = std::max(cluster.barriers_passed, number);
    wake(machine, cluster.barriers[number], latency::CLUSTER_BARRIER, "cluster barrier");
}

// A barrier with no fence before it carries no data, and so is no exchange.
void arrive_in_cluster(Step &step) {
    if (!is_whole_warp(step)) return;
    Warp &warp = step.warp;
    warp.exchanges += std::exchange(warp.has_fenced, false);
    arrive(warp.block->cluster->barriers[++warp.cluster_arrivals], warp);
    open_cluster_barrier(step.machine, *warp.block->cluster, warp.cluster_arrivals);
}

void wait_in_cluster(Step &step) {
    if (!is_whole_warp(step)) return;
    Cluster &cluster = *step.warp.block->cluster;
    sleep_at(cluster.barriers[step.warp.cluster_arrivals], step.warp);
    open_cluster_barrier(step.machine, cluster, step.warp.cluster_arrivals);
}

// No barrier waits for a warp that has exited.
void exit_lanes(Step &step) {
    Warp &warp = step.warp;
    const Mask lanes = step.lanes & (step.count() > 0 ? step.flags(0) : ~0U);
    warp.alive &= ~lanes;
    if (lanes) park(warp, {0, lanes, AWAITS_NOTHING});
    if (warp.alive) return;
    Block &block = *warp.block;
    block.cluster->living_warps--;
    block.living_warps--;
    open_if_complete(step.machine, block.barriers[0], block.living_warps);
    open_cluster_barrier(step.machine, *block.cluster, block.cluster->barriers_passed + 1);
}

// ---- Across lanes ------------------------------------------------------------------------------

// The last operand holds the lanes' limit, and from bit 8 the bits that number their segment.
void shuffle(Step &step) {
    const Words values = step.words(2);
    const Words others = step.words(3);
    const Words limits = step.words(4);
    Mask valid = 0;
    const Words results = each_lane([&](int lane) {
        const int other = (int)(others[lane] & 31);
        const int segment = (int)(limits[lane] >> 8 & 31);
        const int limit = (lane & segment) | ((int)(limits[lane] & 31) & ~segment);
        const int source = step.has(DOT_UP)     ? lane - other
                           : step.has(DOT_DOWN) ? lane + other
                           : step.has(DOT_BFLY) ? lane ^ other
                                                : (lane & segment) | (other & ~segment);
        if (step.has(DOT_UP) ? source < limit : source > limit) return values[lane];
        if (step.lanes >> lane & ~(step.lanes >> source) & 1)
            throw Fault{"a shuffle reads a lane that takes no part"};
        valid |= 1U << lane;
        return values[source];
    });
    step.set(1, results);
    step.set_flags(0, valid);
    step.latency =
        step.multiprocessor().shared.pass(step.warp.now, 1) - 1 - step.warp.now + latency::SHUFFLE;
}

void reduce(Step &step) {
    const Words values = step.words(1);
    uint32_t result = step.has(DOT_MIN) ? ~0U : 0;
    for_lanes(step.lanes, [&](int lane) {
        result = step.has(DOT_SUM)   ? result + values[lane]
                 : step.has(DOT_OR)  ? result | values[lane]
                 : step.has(DOT_MIN) ? std::min(result, values[lane])
                                     : std::max(result, values[lane]);
    });
    step.set(0, each_lane([&](int) { return result; }));
    step.latency = latency::WARP_REDUCTION;
}

void vote(Step &step) {
    const Mask votes = step.flags(step.count() - 1) & step.lanes;
    if (step.count() == 3) step.set(0, each_lane([&](int) { return votes; }));
    step.set_flags(step.count() - 2,
                   (step.has(DOT_ALL) ? votes == step.lanes : votes != 0) ? ~0U : 0);
}

uint32_t special_value(const Warp &warp, Special special, uint32_t lane) {
    switch (special) {
    case Special::thread: return warp.index * LANES + lane;
    case Special::block: return warp.block->index;
    case Special::block_in_cluster: return warp.block->peer;
    case Special::lane: return lane;
    case Special::lower_lanes: return (1U << lane) - 1;
    case Special::shared_window: return SHARED_WINDOW;
    default: return 0;
    }
}

void read_special(Step &step) {
    const auto special = (Special)step.operand(1).index;
    step.set(0, each_lane([&](int lane) { return special_value(step.warp, special, lane); }));
    step.latency = latency::SPECIAL_REGISTER;
}

Mask &convergence_of(const Step &step) {
    return step.warp.convergence[step.operand(step.is_predicate(0)).index];
}

} // namespace

const Opcodes CONTROL_OPCODES = {
    {"BRA", "DIV CONV U", NO_PIPE, branch},
    {"CALL", "REL NOINC", NO_PIPE, branch},
    {"RET BRX", "REL NODEC", NO_PIPE, branch_indirectly},
    {"EXIT", "", NO_PIPE, exit_lanes},
    {"BPT", "TRAP", NO_PIPE, [](Step &) { throw Fault{"a trap"}; }},
    {"BSSY", "", NO_PIPE, [](Step &step) { convergence_of(step) = step.lanes; }},
    {"BREAK", "", NO_PIPE,
     [](Step &step) {
         convergence_of(step) &= ~(step.lanes & (step.is_predicate(0) ? step.flags(0) : ~0U));
     }},
    {"BSYNC", "", NO_PIPE,
     [](Step &step) { park(step.warp, {step.warp.place, step.lanes, step.operand(0).index}); }},
    {"WARPSYNC", "ALL COLLECTIVE", NO_PIPE, synchronise_warp},
    {"BMOV", "32 CLEAR", NO_PIPE, move_convergence},
    {"BAR", "SYNC DEFER_BLOCKING", NO_PIPE, block_barrier},
    {"UCGABAR_ARV", "", NO_PIPE, arrive_in_cluster},
    {"UCGABAR_WAIT", "", NO_PIPE, wait_in_cluster},
    {"SHFL", "IDX UP DOWN BFLY", NO_PIPE, shuffle},
    {"REDUX", "SUM MIN MAX OR", INTEGER, reduce},
    {"VOTE VOTEU", "ANY ALL", INTEGER, vote},
    {"S2R S2UR", "", NO_PIPE, read_special},
    {"CS2R", "", INTEGER, [](Step &step) { step.set(0, Wides{}); }},
    // The last two wait for an earlier launch, and let a later one start. Launches never overlap
    // here.
    {"NOP YIELD ERRBAR CGAERRBAR ENDCOLLECTIVE FENCE ACQBULK PREEXIT", "VIEW ASYNC S", NO_PIPE,
     [](Step &) {}},
};

} // namespace sass
