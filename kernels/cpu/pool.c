#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

// A helper usually has under a row left to do, and going to sleep would take longer than that. The
// count is an estimate of that time.
enum { YIELDS_BEFORE_SLEEP = 200 };

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t has_seats;
    pthread_cond_t is_idle;
    void (*work)(void *);
    void *argument;
    bool taken; // by a caller; others then work alone
    int threads;
    int seats; // helpers that may still join
    atomic_int working;
} Pool;

#define EMPTY_POOL                                                                                 \
    {.lock = PTHREAD_MUTEX_INITIALIZER,                                                            \
     .has_seats = PTHREAD_COND_INITIALIZER,                                                        \
     .is_idle = PTHREAD_COND_INITIALIZER}

static Pool pool = EMPTY_POOL;

// A forked child has none of the threads, and the lock may have been held by one of them.
static void forget_threads(void) { pool = (Pool)EMPTY_POOL; }

__attribute__((constructor)) static void watch_for_fork(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}

static void *help(void *unused) {
    pthread_mutex_lock(&pool.lock);
    for (;;) {
        while (pool.seats == 0) pthread_cond_wait(&pool.has_seats, &pool.lock);
        pool.seats--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        pool.work(pool.argument);
        pthread_mutex_lock(&pool.lock);
        if (--pool.working == 0) pthread_cond_signal(&pool.is_idle);
    }
    return unused;
}

static void start_threads(int count) {
    // Signals belong to the host program's threads.
    sigset_t all;
    sigset_t previous;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &previous);
    pthread_t thread;
    while (pool.threads < count && pthread_create(&thread, NULL, help, NULL) == 0) {
        pthread_detach(thread);
        pool.threads++;
    }
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
}

static bool take_pool(void (*work)(void *), void *argument, int helpers) {
    pthread_mutex_lock(&pool.lock);
    const bool was_free = !pool.taken;
    if (was_free) {
        if (pool.threads < helpers) start_threads(helpers);
        pool.taken = true;
        pool.work = work;
        pool.argument = argument;
        pool.seats = helpers;
    }
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; was_free && i < helpers; i++) pthread_cond_signal(&pool.has_seats);
    return was_free;
}

static void release_pool(void) {
    for (int i = 0; i < YIELDS_BEFORE_SLEEP && pool.working > 0; i++) sched_yield();
    pthread_mutex_lock(&pool.lock);
    pool.seats = 0;
    while (pool.working > 0) pthread_cond_wait(&pool.is_idle, &pool.lock);
    pool.taken = false;
    pthread_mutex_unlock(&pool.lock);
}

void sampler_pool_run(void (*work)(void *), void *argument, int helpers) {
    const bool helped = helpers > 0 && take_pool(work, argument, helpers);
    work(argument);
    if (helped) release_pool();
}
