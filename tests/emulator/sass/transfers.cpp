// Loads, stores and atomic operations, and how long each takes. No first-level cache is modelled.
#include "machine.h"

#include <cstring>

namespace sass {
namespace {

enum Space { GENERIC, GLOBAL, SHARED };
enum Kind { LOAD, STORE, ATOMIC };

size_t access_bytes(const Step &step) {
    if (step.has(DOT_128)) return 16;
    if (step.has(DOT_64)) return 8;
    if (step.has(DOT_U16) || step.has(DOT_S16)) return 2;
    return step.has(DOT_U8) || step.has(DOT_S8) ? 1 : 4;
}

Block &owner_of(const Step &step, uint32_t shared_address) {
    std::vector<Block> &blocks = step.warp.block->cluster->blocks;
    const uint32_t peer = shared_address >> PEER_SHIFT;
    if (peer >= blocks.size() || blocks[peer].living_warps == 0)
        throw Fault{"an access to a block that does not exist, or has exited"};
    return blocks[peer];
}

// When a sector reaches L2.
Cycles fetch_sector(Machine &machine, uint64_t sector, Cycles now) {
    // Half, as the larger cards keep a copy in each of two partitions.
    const int64_t capacity = ((int64_t)machine.model.l2_megabytes << 20) / 2 / SECTOR_BYTES;
    auto [found, is_new] = machine.sectors.try_emplace(sector);
    Sector &entry = found->second;
    if (is_new || machine.sectors_loaded - entry.loaded_before > capacity) {
        const double bytes_per_cycle =
            machine.model.memory_bytes_per_nanosecond * USABLE_BANDWIDTH / machine.model.gigahertz;
        entry = {machine.memory.pass(now, SECTOR_BYTES / bytes_per_cycle) + latency::DEVICE_MEMORY -
                     latency::L2,
                 machine.sectors_loaded++};
    }
    return entry.arrival;
}

// One warp's access, sorted by where its lanes go.
struct Access {
    Step &step;
    size_t bytes;
    std::array<char *, LANES> places = {};
    std::vector<uint64_t> sectors = {}, shared_words = {};
    Cycles done = step.warp.now;

    Access(Step &step, Space space, const Wides &addresses, size_t bytes)
        : step(step), bytes(bytes) {
        for_lanes(step.lanes, [&](int lane) {
            const uint64_t address = addresses[lane];
            if (address % bytes != 0) throw Fault{"a misaligned access"};
            if (space == SHARED && &owner_of(step, (uint32_t)address) != step.warp.block)
                throw Fault{"a peer's memory is out of this instruction's reach"};
            if (space == SHARED || (space == GENERIC && address >> 32 == SHARED_WINDOW))
                places[lane] = in_shared((uint32_t)address);
            else if (space == GENERIC && address >> 32 == CONSTANT_WINDOW)
                places[lane] = in_parameter((uint32_t)address);
            else
                places[lane] = in_global(address);
        });
    }

    char *in_shared(uint32_t address) {
        Block &owner = owner_of(step, address);
        const size_t offset = address % (1 << PEER_SHIFT) - step.machine.shared_start;
        if (offset >= owner.memory.size() || offset + bytes > owner.memory.size())
            throw Fault{"out of bounds in shared memory"};
        if (&owner == step.warp.block) {
            for (size_t byte = 0; byte < bytes; byte += 4)
                shared_words.push_back((offset + byte) / 4);
        } else {
            Queue &link = owner.multiprocessor->from_peers;
            arrives(link.pass(step.warp.now, (double)bytes / PEER_BYTES_PER_CYCLE) + latency::PEER);
        }
        return &owner.memory[offset];
    }

    char *in_parameter(uint32_t offset) {
        arrives(step.warp.now + latency::L2);
        return const_cast<char *>(step.constant(0, offset, bytes, done));
    }

    char *in_global(uint64_t address) {
        if (!recent || address < recent->begin || address + bytes > recent->end) {
            const std::string why =
                emulator::why_unreachable(address, bytes, step.machine.grid.device);
            if (!why.empty()) throw Fault{"an access " + why};
            recent = emulator::allocation_at(address);
        }
        if (recent->type == cudaMemoryTypeHost)
            arrives(step.warp.now +
                    latency::PINNED_MICROSECONDS * 1e3 * step.machine.model.gigahertz);
        else if (sectors.empty() || sectors.back() != address / SECTOR_BYTES)
            sectors.push_back(address / SECTOR_BYTES);
        return (char *)address;
    }

    void arrives(Cycles time) { done = std::max(done, time); }

    // Each of 32 banks serves one word a cycle. Atomic operations on one word take turns too.
    void time_shared(Kind kind) {
        std::sort(shared_words.begin(), shared_words.end());
        if (kind != ATOMIC || step.has(DOT_POPC))
            shared_words.erase(std::unique(shared_words.begin(), shared_words.end()),
                               shared_words.end());
        int by_bank[LANES] = {};
        for (uint64_t word : shared_words) by_bank[word % LANES]++;
        const int turns = *std::max_element(by_bank, by_bank + LANES) * (kind == ATOMIC ? 2 : 1);
        arrives(step.multiprocessor().shared.pass(step.warp.now, turns) - 1 +
                (kind == ATOMIC ? latency::SHARED_ATOMIC : latency::SHARED));
    }

    void time_global(Kind kind) {
        Machine &machine = step.machine;
        const Cycles now = step.warp.now;
        std::sort(sectors.begin(), sectors.end());
        sectors.erase(std::unique(sectors.begin(), sectors.end()), sectors.end());
        const auto moved = (double)(sectors.size() * SECTOR_BYTES);
        Queue &link = kind == STORE ? step.multiprocessor().to_l2 : step.multiprocessor().from_l2;
        const Cycles sent =
            std::max(link.pass(now, moved / L2_BYTES_PER_CYCLE),
                     machine.l2.pass(now, moved / machine.model.l2_bytes_per_cycle));
        for (uint64_t sector : sectors) {
            const int64_t loaded = machine.sectors_loaded;
            Cycles in_l2 = fetch_sector(machine, sector, now);
            // A store takes device memory's bandwidth, but does not wait for it.
            if (kind == STORE)
                in_l2 = machine.sectors[sector].arrival = sent;
            else if (machine.sectors_loaded > loaded)
                in_l2 = std::max(in_l2, sent + latency::DEVICE_MEMORY - latency::L2);
            arrives(std::max(in_l2, sent) + latency::L2);
        }
    }

    void finish(Kind kind) {
        if (!shared_words.empty()) time_shared(kind);
        if (!sectors.empty()) time_global(kind);
        if (kind != LOAD) step.warp.stores_done = std::max(step.warp.stores_done, done);
        step.latency = done - step.warp.now;
    }

  private:
    const emulator::Allocation *recent = nullptr;
};

void set_loaded(Step &step, const std::array<char *, LANES> &places, size_t bytes) {
    for (size_t part = 0; part * 4 < bytes; part++) {
        Words values = {};
        for_lanes(step.lanes, [&](int lane) {
            memcpy(&values[lane], places[lane] + 4 * part, std::min<size_t>(bytes, 4));
            if (step.has(DOT_S8)) values[lane] = (uint32_t)(int32_t)(int8_t)values[lane];
            if (step.has(DOT_S16)) values[lane] = (uint32_t)(int32_t)(int16_t)values[lane];
        });
        step.set(0, values, (int)part);
    }
}

template <Space space>
void load(Step &step) {
    Access access(step, space, step.addresses(1), access_bytes(step));
    if (space == GLOBAL && access.bytes == 16 && step.warp.before_first_load == 0) {
        step.warp.before_first_load = step.warp.instructions;
        step.warp.end_phase("first load");
    }
    set_loaded(step, access.places, access.bytes);
    access.finish(LOAD);
}

void write(Step &step, const std::array<char *, LANES> &places, size_t bytes) {
    for (size_t part = 0; part * 4 < bytes; part++) {
        const Words values = step.plain_words(1, (int)part);
        for_lanes(step.lanes, [&](int lane) {
            memcpy(places[lane] + 4 * part, &values[lane], std::min<size_t>(bytes, 4));
        });
    }
}

template <Space space>
void store(Step &step) {
    Access access(step, space, step.addresses(0), access_bytes(step));
    write(step, access.places, access.bytes);
    access.finish(STORE);
}

uint64_t updated(const Step &step, uint64_t old, uint64_t value) {
    if (step.has(DOT_POPC)) return old + 1;
    if (step.has(DOT_INC)) return old >= value ? 0 : old + 1;
    if (step.has(DOT_MAX)) return std::max(old, value);
    if (step.has(DOT_MIN)) return std::min(old, value);
    if (step.has(DOT_OR)) return old | value;
    return step.has(DOT_EXCH) ? value : old + value;
}

template <Space space>
void update(Step &step) {
    int at = 0;
    while (step.operand(at).kind != Operand::ADDRESS) at++;
    Access access(step, space, step.addresses(at), access_bytes(step));
    const Wides values = step.has(DOT_POPC) ? Wides{} : step.wides(at + 1);
    Wides olds = {};
    for_lanes(step.lanes, [&](int lane) {
        memcpy(&olds[lane], access.places[lane], access.bytes);
        const uint64_t value = access.bytes == 8 ? values[lane] : (uint32_t)values[lane];
        const uint64_t result = updated(step, olds[lane], value);
        memcpy(access.places[lane], &result, access.bytes);
    });
    if (at > 0 && access.bytes == 8) step.set(at - 1, olds);
    if (at > 0) step.set(at - 1, each_lane([&](int lane) { return (uint32_t)olds[lane]; }));
    access.finish(ATOMIC);
}

// A thread's stack, where a compiler spills registers. It is as quick as shared memory.
template <Kind kind>
void use_stack(Step &step) {
    const Wides offsets = step.addresses(kind == LOAD);
    const size_t bytes = access_bytes(step);
    step.warp.stacks.resize((size_t)LANES * STACK_BYTES);
    std::array<char *, LANES> places = {};
    for_lanes(step.lanes, [&](int lane) {
        if (offsets[lane] + bytes > STACK_BYTES) throw Fault{"out of bounds in the stack"};
        places[lane] = &step.warp.stacks[(size_t)lane * STACK_BYTES + offsets[lane]];
    });
    (kind == LOAD ? set_loaded : write)(step, places, bytes);
    step.latency = latency::SHARED;
}

// Different addresses are served in turn. A uniform load has no scoreboard, and so waits itself.
void load_constant(Step &step) {
    const Wides offsets = step.addresses(1);
    const size_t bytes = access_bytes(step);
    std::array<char *, LANES> places = {};
    std::set<uint64_t> different;
    Cycles arrival = 0;
    for_lanes(step.lanes, [&](int lane) {
        const auto offset = (uint32_t)offsets[lane];
        if (lane > 0 && places[lane - 1] && offset == offsets[lane - 1]) {
            places[lane] = places[lane - 1];
        } else {
            places[lane] =
                const_cast<char *>(step.constant(step.operand(1).bank, offset, bytes, arrival));
            different.insert(offset);
        }
    });
    set_loaded(step, places, bytes);
    if (step.operand(0).index >= FIRST_UNIFORM) step.warp.wait_until(arrival, FETCHES);
    step.latency = std::max(arrival - step.warp.now, latency::CONSTANT) +
                   latency::SOURCE_READ * (double)(different.size() - 1);
}

void control_cache(Step &step) {
    if (!step.has(DOT_PF2)) return;
    constexpr int LINE_SECTORS = 4;
    Operand line = step.operand(0);
    for_lanes(step.lanes, [&](int lane) {
        const uint64_t address = ((uint64_t)step.warp.registers[line.index + 1][lane] << 32 |
                                  step.warp.registers[line.index][lane]) +
                                 line.integer;
        for (int i = 0; i < LINE_SECTORS; i++)
            fetch_sector(step.machine, address / SECTOR_BYTES ^ i, step.warp.now);
    });
}

void fence(Step &step) {
    const bool is_gpu_wide = !step.has(DOT_CTA);
    step.warp.has_fenced = true;
    step.warp.gpu_fences += is_gpu_wide;
    step.warp.wait_until(std::max(step.warp.now, step.warp.stores_done) +
                             (is_gpu_wide ? latency::GPU_FENCE : latency::BLOCK_FENCE),
                         BARRIERS);
}

// ---- Mailboxes ---------------------------------------------------------------------------------

Mailbox &mailbox_at(const Step &step, uint32_t address) {
    auto &mailboxes = owner_of(step, address).mailboxes;
    if (!mailboxes.count(address)) throw Fault{"an mbarrier that has not been initialised"};
    return mailboxes.at(address);
}

void deliver(Step &step, Mailbox &mailbox, int arrivals, int64_t bytes, Cycles time) {
    if (mailbox.is_complete()) throw Fault{"an mbarrier's second phase"};
    mailbox.arrivals_due -= arrivals;
    mailbox.bytes_due -= bytes;
    mailbox.waiting.latest = std::max(mailbox.waiting.latest, time);
    if (mailbox.is_complete()) wake(step.machine, mailbox.waiting, 0, "exchange");
}

// The address's upper register holds that of the mbarrier.
void store_and_signal(Step &step) {
    const Wides both = step.addresses(0);
    const Wides addresses =
        each_lane([&](int lane) { return (uint64_t)SHARED_WINDOW << 32 | (uint32_t)both[lane]; });
    Access access(step, GENERIC, addresses, access_bytes(step));
    write(step, access.places, access.bytes);
    access.finish(STORE);
    for_lanes(step.lanes, [&](int lane) {
        const auto mailbox = (uint32_t)((both[lane] >> 32) + step.operand(0).integer);
        deliver(step, mailbox_at(step, mailbox), 0, (int64_t)access.bytes, access.done);
    });
}

void use_mailbox(Step &step) {
    const int first = __builtin_ctz(step.lanes);
    const auto address = (uint32_t)step.addresses(1)[first];
    step.latency = latency::SHARED;
    if (step.has(DOT_EXCH)) {
        // The state counts arrivals up to 2^20, in the upper word from bit 11.
        const int arrivals = (1 << 20) - (int)(step.plain_words(2, 1)[first] >> 11 & 0xFFFFF);
        owner_of(step, address).mailboxes.insert_or_assign(address, Mailbox{arrivals});
        return;
    }
    Mailbox &mailbox = mailbox_at(step, address);
    const Words values = step.words(2);
    if (step.has(DOT_ARRIVE))
        return for_lanes(step.lanes, [&](int lane) {
            deliver(step, mailbox, 1, -(int64_t)values[lane], step.warp.now);
        });
    if (values[first] != 0) throw Fault{"an mbarrier's second phase"};
    step.set_flags(0, ~0U);
    step.warp.exchanges++;
    sleep_at(mailbox.waiting, step.warp);
    if (mailbox.is_complete()) wake(step.machine, mailbox.waiting, 0, "exchange");
}

#define SIZES "32 64 128 U8 S8 U16 S16 "
#define SCOPES "E SYS GPU STRONG "
#define UPDATES "32 64 ADD INC MAX MIN OR EXCH "

} // namespace

const Opcodes MEMORY_OPCODES = {
    {"LD", SIZES SCOPES, NO_PIPE, load<GENERIC>},
    {"LDG", SIZES SCOPES "CONSTANT", NO_PIPE, load<GLOBAL>},
    {"LDS", SIZES "U", NO_PIPE, load<SHARED>},
    {"LDC ULDC", SIZES, NO_PIPE, load_constant},
    {"ST", SIZES SCOPES, NO_PIPE, store<GENERIC>},
    {"STG", SIZES SCOPES "EF", NO_PIPE, store<GLOBAL>},
    {"STS", SIZES, NO_PIPE, store<SHARED>},
    {"LDL", SIZES "LU", NO_PIPE, use_stack<LOAD>},
    {"STL", SIZES, NO_PIPE, use_stack<STORE>},
    {"ATOM RED", UPDATES SCOPES, NO_PIPE, update<GENERIC>},
    {"ATOMG REDG", UPDATES SCOPES, NO_PIPE, update<GLOBAL>},
    {"ATOMS", UPDATES "POPC", NO_PIPE, update<SHARED>},
    {"CCTL", "E PF2 IVALL", NO_PIPE, control_cache},
    {"MEMBAR", "ALL SC CTA GPU", NO_PIPE, fence},
    {"STAS", "64 128", NO_PIPE, store_and_signal},
    {"SYNCS", "EXCH 64 ARRIVE TRANS64 PHASECHK TRYWAIT", NO_PIPE, use_mailbox},
};

} // namespace sass
