// Chooses the instruction set, and deals a job's rows out to threads.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for sched_getaffinity
#endif

#include "../common/bad_row.h"
#include "backend.h"
#include "float_mode.h"
#include "pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

enum {
    // Memory is the limit well before this many threads.
    MOST_DEFAULT_THREADS = 16,
    // Work is counted in elements. A thread must get enough to repay waking it.
    WORK_PER_ROW = 512,
    WORK_PER_DRAW = 64,
    WORK_PER_THREAD = 1 << 18,
    WORK_PER_SHARE = 1 << 16,
};

typedef struct {
    const char *name;
    RunRows *run;
    bool (*usable)(void);
} Isa;

static bool always(void) { return true; }

#ifdef __x86_64__
// Every processor with AVX2 and FMA also has F16C and POPCNT.
static bool has_avx2(void) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}
static bool has_avx512(void) {
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
}
#endif

static const Isa isas[] = {
#ifdef __x86_64__
    {"avx512", sampler_run_avx512, has_avx512},
    {"avx2", sampler_run_avx2, has_avx2},
#else
    {"neon", sampler_run_neon, always},
#endif
    {"scalar", sampler_run_scalar, always},
};

static const Isa *chosen_isa;
static atomic_int thread_limit; // 0 until it is set or first asked for

static const Isa *usable_isa(int index) {
    for (size_t i = 0; i < sizeof isas / sizeof *isas; i++)
        if (isas[i].usable() && index-- == 0) return &isas[i];
    return NULL;
}

const char *sampler_cpu_usable_isa(int index) {
    const Isa *isa = usable_isa(index);
    return isa ? isa->name : NULL;
}

bool sampler_cpu_choose_isa(const char *name) {
    const Isa *isa = usable_isa(0);
    for (int i = 1; isa && name && strcmp(isa->name, name) != 0; i++) isa = usable_isa(i);
    if (isa) chosen_isa = isa;
    return isa != NULL;
}

const char *sampler_cpu_isa(void) { return chosen_isa->name; }

static long usable_processors(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

void sampler_cpu_set_threads(int count) { thread_limit = count; }

int sampler_cpu_threads(void) {
    if (thread_limit == 0) {
        const long processors = usable_processors();
        thread_limit = processors < MOST_DEFAULT_THREADS ? (int)processors : MOST_DEFAULT_THREADS;
    }
    return thread_limit;
}

typedef struct {
    const Job *job;
    int64_t end;
    int64_t least_share;
    int64_t parts; // a thread takes one of so many parts of the rows that are left
    _Atomic int64_t next;
    atomic_bool out_of_memory;
} Deal;

static bool run_in_default_mode(const Job *job, int64_t begin, int64_t end) {
    const uint64_t mode = enter_default_float_mode();
    const bool had_memory = chosen_isa->run(job, begin, end);
    leave_default_float_mode(mode);
    return had_memory;
}

static void take_shares(void *argument) {
    Deal *deal = argument;
    for (;;) {
        // Long shares let a thread fetch its next row early, and short ones let all finish
        // together.
        const int64_t part = (deal->end - deal->next) / deal->parts;
        const int64_t share = part > deal->least_share ? part : deal->least_share;
        const int64_t begin = atomic_fetch_add(&deal->next, share);
        if (begin >= deal->end) break;
        const int64_t end = begin + share < deal->end ? begin + share : deal->end;
        if (!run_in_default_mode(deal->job, begin, end)) deal->out_of_memory = true;
    }
    sampler_trim_thread_scratch();
}

static bool run_on_threads(const Job *job, int64_t begin, int64_t end) {
    const int64_t rows = end - begin;
    int64_t row_work = (int64_t)WORK_PER_ROW + sampler_elements_per_row(job) +
                       (int64_t)WORK_PER_DRAW * job->operands[OUT_TOKENS].length;
    if (job->function == FUNCTION_VERIFY_DRAFT) row_work *= job->shape[1];
    int64_t threads = rows < 2 ? 1 : rows / (WORK_PER_THREAD / row_work + 1);
    if (threads > 1 && threads > sampler_cpu_threads()) threads = sampler_cpu_threads();
    if (threads <= 1) return run_in_default_mode(job, begin, end);

    Deal deal = {job, end, WORK_PER_SHARE / row_work + 1, 2 * threads, begin, false};
    sampler_pool_run(take_shares, &deal, (int)threads - 1);
    return !deal.out_of_memory;
}

sampler_status sampler_cpu_run(const Job *job, int64_t begin, int64_t end, BadRow *first_bad) {
    uint64_t record = NO_BAD_ROW;
    Job recording;
    memcpy(&recording, job, offsetof(Job, inline_bytes));
    recording.first_bad_row = &record;
    const bool had_memory = run_on_threads(&recording, begin, end);
    sampler_trim_thread_scratch();
    *first_bad = bad_row_of(record);
    return had_memory ? SAMPLER_OK : SAMPLER_NO_MEMORY;
}
