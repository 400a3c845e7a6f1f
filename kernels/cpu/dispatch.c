// Chooses the instruction set, and deals a job's rows out to threads.
#ifndef _GNU_SOURCE
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for sched_getaffinity
#endif

#include "cpu.h"

#include "../common/bad_row.h"
#include "../errors.h"
#include "backend.h"
#include "float_mode.h"
#include "pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    // Memory is the limit well before this many threads.
    MOST_DEFAULT_THREADS = 16,
    MOST_THREADS = 1024,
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

static _Atomic(const Isa *) chosen_isa; // NULL until it is set or first asked for
static atomic_int thread_limit;         // 0 until it is set or first asked for

static const Isa *usable_isa(int index) {
    for (size_t i = 0; i < sizeof isas / sizeof *isas; i++)
        if (isas[i].usable() && index-- == 0) return &isas[i];
    return NULL;
}

const char *sampler_cpu_usable_isa(int index) {
    const Isa *isa = usable_isa(index);
    return isa ? isa->name : NULL;
}

// `what` names the setting in an error.
static sampler_status choose_isa(const char *what, const char *name) {
    char names[64] = "";
    for (int i = 0; usable_isa(i); i++) {
        if (!name || !*name || strcmp(usable_isa(i)->name, name) == 0) {
            chosen_isa = usable_isa(i);
            return SAMPLER_OK;
        }
        const size_t used = strlen(names);
        (void)snprintf(names + used, sizeof names - used, "%s'%s'", i ? ", " : "",
                       usable_isa(i)->name);
    }
    return wrong_value("%s must be one of [%s] here, got '%s'", what, names, name);
}

sampler_status sampler_set_cpu_isa(const char *name) {
    return choose_isa("the instruction set", name);
}

const char *sampler_cpu_isa(void) {
    static const char variable[] = "SAMPLER_CPU_ISA";
    if (!chosen_isa && choose_isa(variable, getenv(variable)) != SAMPLER_OK) return NULL;
    return ((const Isa *)chosen_isa)->name;
}

static long usable_processors(void) {
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return CPU_COUNT(&allowed);
#endif
    return sysconf(_SC_NPROCESSORS_ONLN);
}

sampler_status sampler_set_threads(int count) {
    if (count < 1 || count > MOST_THREADS)
        return wrong_value("n must be in [1, %d], got %d", MOST_THREADS, count);
    thread_limit = count;
    return SAMPLER_OK;
}

int sampler_threads(void) {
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
    const bool had_memory = ((const Isa *)chosen_isa)->run(job, begin, end);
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
    int64_t row_work = (int64_t)WORK_PER_ROW + job->elements_per_row +
                       (int64_t)WORK_PER_DRAW * job_array(job, OUT_TOKENS)->length;
    if (is_verifier(job->function)) row_work *= job->shape[1];
    int64_t threads = rows < 2 ? 1 : rows / (WORK_PER_THREAD / row_work + 1);
    if (threads > 1 && threads > sampler_threads()) threads = sampler_threads();
    if (threads <= 1) return run_in_default_mode(job, begin, end);

    Deal deal = {job, end, WORK_PER_SHARE / row_work + 1, 2 * threads, begin, false};
    sampler_pool_run(take_shares, &deal, (int)threads - 1);
    return !deal.out_of_memory;
}

sampler_status cpu_run(Job *job, int64_t begin, int64_t end, BadRow *first_bad) {
    if (!sampler_cpu_isa()) return SAMPLER_WRONG_VALUE;
    uint64_t record = NO_BAD_ROW;
    job->first_bad_row = &record;
    const bool had_memory = run_on_threads(job, begin, end);
    job->first_bad_row = NULL;
    sampler_trim_thread_scratch();
    *first_bad = bad_row_of(record);
    if (had_memory) return SAMPLER_OK;
    return fail(SAMPLER_NO_MEMORY, "the host has no working memory for rows of %d entries",
                job->row_length);
}
