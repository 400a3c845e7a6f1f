// Runs a whole grid in modelled time: places its clusters, lets each warp issue when the compiler's
// schedule and the hardware allow, and reports where the time went.
#include "machine.h"

#include <cstring>

namespace sass {
namespace {

using emulator::text;

constexpr uint32_t GARBAGE = 0xFBFBFBFB;

// What the driver puts before the parameters, as far as these kernels read it.
void fill_bank_0(Machine &machine) {
    const emulator::Grid &grid = machine.grid;
    std::string &bank = machine.bank_0;
    bank = std::string(machine.parameter_start, '\0');
    bank.append(grid.parameter.begin(), grid.parameter.end());
    const auto put = [&](size_t offset, auto value) {
        memcpy(&bank[offset], &value, sizeof value);
    };
    put(0x0, std::array<uint32_t, 6>{(uint32_t)grid.threads, 1, 1, grid.blocks, 1, 1});
    put(0x28, STACK_BYTES);
    if (machine.program.architecture >= 90) {
        put(0x140, (uint32_t)(grid.cluster_blocks > 1));
        put(0x198, (uint64_t)CONSTANT_WINDOW << 32 | machine.parameter_start);
    } else {
        put(0x18, (uint64_t)SHARED_WINDOW << 32);
        put(0x40, (uint64_t)CONSTANT_WINDOW << 32);
    }
    machine.bytes_of_bank_0_read.resize(bank.size());
}

size_t code_lines(const Machine &machine) {
    return machine.program.code.size() * INSTRUCTION_BYTES / CODE_LINE_BYTES + CODE_LINES_AHEAD + 1;
}

// The least busy multiprocessors of one group, or none if no group has room for a cluster.
std::vector<Multiprocessor *> find_room(Machine &machine) {
    const emulator::Grid &grid = machine.grid;
    const int most =
        machine.model.resident_blocks(grid.threads, machine.program.registers, grid.shared_bytes);
    std::vector<std::vector<std::pair<int, Multiprocessor *>>> slots(machine.model.groups.size());
    for (Multiprocessor &each : machine.multiprocessors)
        for (int load = each.blocks; load < most; load++)
            slots[each.group].emplace_back(load, &each);
    std::vector<Multiprocessor *> best;
    int least = INT32_MAX;
    for (size_t group = 0; group < slots.size(); group++) {
        auto &free = slots[group];
        if (std::min((int)free.size(), machine.model.groups[group]) < grid.cluster_blocks) continue;
        std::sort(free.begin(), free.end());
        if (free[grid.cluster_blocks - 1].first >= least) continue;
        least = free[grid.cluster_blocks - 1].first;
        best.clear();
        for (int peer = 0; peer < grid.cluster_blocks; peer++) best.push_back(free[peer].second);
    }
    return best;
}

void start_block(Machine &machine, Block &block, Cycles now) {
    block.multiprocessor->blocks++;
    block.memory.assign(machine.grid.shared_bytes, (char)GARBAGE);
    block.code_lines.resize(code_lines(machine));
    block.warps.resize(block.living_warps = machine.grid.threads / LANES);
    block.cluster->living_warps += block.living_warps;
    for (Warp &warp : block.warps) {
        warp.block = &block;
        warp.index = (int)(&warp - block.warps.data());
        for (int index = 0; index < REGISTERS; index++)
            warp.registers[index].fill(index == ZERO || index == UNIFORM_ZERO ? 0 : GARBAGE);
        warp.predicates[TRUE] = warp.predicates[FIRST_UNIFORM_PREDICATE + TRUE] = ~0U;
        if (now > 0) {
            warp.wait_until(now, ISSUE);
            warp.end_phase("start");
        }
        machine.schedule(warp);
    }
}

Cycles busy_cycles(const emulator::Model &model, const Instruction &instruction) {
    switch (instruction.pipe) {
    case INTEGER: return 2;
    case MULTIPLIER:
        return instruction.modifiers[DOT_WIDE] || instruction.modifiers[DOT_HI] ? 4 : 2;
    case FLOAT: return LANES / model.float_lanes;
    case DOUBLE: return LANES / model.double_lanes;
    case TRANSCENDENTAL:
        return instruction.modifiers[DOT_F64] || instruction.modifiers[DOT_S64] ||
                       instruction.modifiers[DOT_U64]
                   ? std::max(8.0, LANES / model.double_lanes)
                   : 8;
    default: return 0;
    }
}

void wait_for_code(Warp &warp) {
    const int line = warp.place * INSTRUCTION_BYTES / CODE_LINE_BYTES;
    warp.block->code_lines[line] = true;
    if (!emulator::settings.cold_code) return;
    Cycles *arrivals = &warp.block->multiprocessor->code_lines[line];
    for (int ahead = 0; ahead <= CODE_LINES_AHEAD; ahead++)
        if (arrivals[ahead] == 0)
            arrivals[ahead] = warp.now + latency::L2 + ahead * CODE_LINE_BYTES / L2_BYTES_PER_CYCLE;
    warp.wait_until(arrivals[0], FETCHES);
}

// Issues the warp's next instruction, unless it must wait until after another warp's turn.
bool try_to_issue(Machine &machine, Warp &warp) {
    const Instruction &instruction = machine.program.code.at(warp.place);
    Multiprocessor &multiprocessor = *warp.block->multiprocessor;
    Cycles &scheduler = multiprocessor.schedulers[warp.index % SCHEDULERS];
    Cycles &pipe = multiprocessor.pipes[warp.index % SCHEDULERS][instruction.pipe];
    const auto is_overtaken = [&] {
        return !machine.turns.empty() && warp.now > machine.turns.top().time;
    };
    if (is_overtaken()) return false;
    wait_for_code(warp);
    for_lanes(instruction.awaited_scoreboards,
              [&](int board) { warp.wait_until(warp.scoreboards[board], RESULTS); });
    warp.wait_until(std::max(scheduler, pipe), ISSUE);
    if (is_overtaken()) return false;

    scheduler = warp.now + 1;
    pipe = warp.now + busy_cycles(machine.model, instruction);
    warp.place++;
    Step step = {machine, warp, instruction, warp.active & flags_of(warp, instruction.guard)};
    try {
        if (step.lanes) instruction.opcode->run(step);
    } catch (const std::exception &fault) {
        throw Fault{text("warp %d of block %u: %s, at %#zx: %s", warp.index, warp.block->index,
                         fault.what(),
                         (size_t)(&instruction - machine.program.code.data()) * INSTRUCTION_BYTES,
                         instruction.text.c_str())};
    }
    for (auto [board, cycles] : {std::pair{instruction.result_scoreboard, step.latency},
                                 std::pair{instruction.source_scoreboard, latency::SOURCE_READ}})
        if (board < SCOREBOARDS && step.lanes)
            warp.scoreboards[board] = std::max(warp.scoreboards[board], warp.now + cycles);
    warp.wait_until(warp.now + instruction.stall, STALLS);
    warp.instructions++;
    warp.phase.instructions++;
    warp.stalls += instruction.stall;
    machine.double_instructions += instruction.pipe == DOUBLE;
    return true;
}

// The counts of a launch. The phases and the code are those of the block that ends last.
struct Report {
    Cycles end = 0;
    int64_t instructions = 0, all_instructions = 0, stalls = 0, before_first_load = 0;
    int64_t exchanges = 0, gpu_fences = 0;
    std::vector<Phase> phases;
    std::vector<bool> code_lines;

    void add(Warp &warp) {
        warp.end_phase("exit");
        all_instructions += warp.instructions;
        if (warp.instructions > instructions) {
            instructions = warp.instructions;
            stalls = warp.stalls;
        }
        if (warp.block->index == 0 && warp.index == 0) before_first_load = warp.before_first_load;
        exchanges = std::max(exchanges, warp.exchanges);
        gpu_fences = std::max(gpu_fences, warp.gpu_fences);
        if (warp.now <= end) return;
        end = warp.now;
        phases = warp.phases;
        code_lines = warp.block->code_lines;
    }

    std::string as_json(const Machine &machine) const {
        const double per_microsecond = 1e3 * machine.model.gigahertz;
        const Cycles drained = std::max({end, machine.memory.free, machine.l2.free});
        std::string json = text("{\"launch\": %g, \"drain\": %g, \"phases\": [",
                                latency::LAUNCH_MICROSECONDS, (drained - end) / per_microsecond);
        for (const Phase &phase : phases) {
            json += text("[\"%s\", %ld", phase.end, phase.instructions);
            for (Cycles cycles : phase.waits) json += text(", %g", cycles / per_microsecond);
            json += &phase == &phases.back() ? "]" : "], ";
        }
        json += "], \"code_lines\": [";
        for (size_t line = 0; line < code_lines.size(); line++)
            if (code_lines[line]) json += text(line ? ", %zu" : "%zu", line);
        const auto &read = machine.bytes_of_bank_0_read;
        return json +
               text(
                   "], \"blocks\": %u, \"threads\": %d, \"cluster_blocks\": %d, "
                   "\"before_first_load\": %ld, \"instructions\": %ld, \"stalls\": %ld, "
                   "\"all_instructions\": %ld, \"double_instructions\": %ld, \"exchanges\": %ld, "
                   "\"gpu_fences\": %ld, \"parameter_bytes\": %ld}",
                   machine.grid.blocks, machine.grid.threads, machine.grid.cluster_blocks,
                   before_first_load, instructions, stalls, all_instructions,
                   machine.double_instructions, exchanges, gpu_fences,
                   std::count(read.begin() + (ptrdiff_t)machine.parameter_start, read.end(), true));
    }
};

std::string reports; // a line for each launch since they were last taken
std::unordered_map<uint64_t, Sector> sectors;
int64_t sectors_loaded;

} // namespace

void run_program(const Program &program, const emulator::Grid &grid) {
    const bool is_hopper = program.architecture >= 90;
    Machine machine = {program,
                       grid,
                       emulator::MODELS[grid.device],
                       "",
                       is_hopper ? 0x210U : 0x160U,
                       is_hopper ? 1024U : 0U,
                       {},
                       {},
                       {},
                       sectors,
                       sectors_loaded};
    fill_bank_0(machine);
    for (auto &[_, sector] : sectors) sector.arrival = 0;
    for (size_t group = 0; group < machine.model.groups.size(); group++)
        for (int i = 0; i < machine.model.groups[group]; i++)
            machine.multiprocessors.emplace_back().group = (int)group;
    for (Multiprocessor &each : machine.multiprocessors)
        each.code_lines.resize(code_lines(machine));

    std::list<Cluster> clusters;
    uint32_t started = 0;
    const auto start_clusters = [&](Cycles now) {
        for (std::vector<Multiprocessor *> room;
             started < grid.blocks && !(room = find_room(machine)).empty();) {
            Cluster &cluster = clusters.emplace_back();
            for (uint32_t peer = 0; peer < room.size(); peer++)
                cluster.blocks.push_back(
                    {&cluster, started++, peer, room[peer], {}, {}, 0, {}, {}, {}});
            for (Block &block : cluster.blocks) start_block(machine, block, now);
        }
    };
    Report report;
    start_clusters(0);
    while (!machine.turns.empty()) {
        Warp &warp = *machine.turns.top().warp;
        machine.turns.pop();
        warp.is_asleep = false;
        while (warp.alive && !warp.is_asleep && try_to_issue(machine, warp)) {
        }
        if (warp.alive && !warp.is_asleep) machine.schedule(warp);
        if (warp.alive) continue;
        report.add(warp);
        if (warp.block->living_warps > 0) continue;
        warp.block->multiprocessor->blocks--;
        start_clusters(warp.now);
        clusters.remove_if([](const Cluster &cluster) { return cluster.living_warps == 0; });
    }
    if (!clusters.empty() || started < grid.blocks) throw Fault{"the kernel never ends"};
    reports += report.as_json(machine) + "\n";
}

} // namespace sass

// Also empties L2.
EXPORT const char *emulator_take_reports() {
    const emulator::Locked locked(emulator::runtime_lock);
    static std::string taken;
    sass::sectors.clear();
    return (taken = std::exchange(sass::reports, "")).c_str();
}
