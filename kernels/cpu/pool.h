// A small pool of threads that starts on first use and survives fork.
#ifndef SAMPLER_CPU_POOL_H
#define SAMPLER_CPU_POOL_H

// Calls `work(argument)` on this thread and on up to `helpers` others, and returns once every call
// has. Helpers may come late or not at all, so each call must take work until none is left.
void sampler_pool_run(void (*work)(void *), void *argument, int helpers);

#endif
