// The timing model's constants. They come from NVIDIA's data sheets and table of throughputs, and
// from published microbenchmarks (Jia and others, 2018 and 2019; Luo and others, 2024). None is
// fitted to these kernels, and none has been checked on a GPU.
#ifndef EMULATOR_SASS_TIMING_H
#define EMULATOR_SASS_TIMING_H

namespace sass {

using Cycles = double;

// The same on every card.
namespace latency {
constexpr Cycles ARITHMETIC = 20; // of the few kinds whose results the compiler does not schedule
constexpr Cycles SOURCE_READ = 8;
constexpr Cycles TAKEN_BRANCH = 8;
constexpr Cycles SPECIAL_REGISTER = 25;
constexpr Cycles SHUFFLE = 24;
constexpr Cycles WARP_REDUCTION = 30;
constexpr Cycles CONSTANT = 30;
constexpr Cycles CONSTANT_MISS = 250;
constexpr Cycles SHARED = 29;
constexpr Cycles SHARED_ATOMIC = 45;
constexpr Cycles PEER = 190;
constexpr Cycles L2 = 270;
constexpr Cycles DEVICE_MEMORY = 600;
constexpr Cycles BLOCK_BARRIER = 22;
constexpr Cycles CLUSTER_BARRIER = 200;
constexpr Cycles BLOCK_FENCE = 30;
constexpr Cycles GPU_FENCE = 600;
constexpr double PINNED_MICROSECONDS = 1.0;
constexpr double LAUNCH_MICROSECONDS = 1.3; // what a profiler shows for an empty kernel
} // namespace latency

constexpr int SCHEDULERS = 4;
constexpr int SECTOR_BYTES = 32, CONSTANT_LINE_BYTES = 64, CODE_LINE_BYTES = 128;
// Cold code comes from L2, and is fetched so many lines ahead.
constexpr int CODE_LINES_AHEAD = 4;
// Into or out of one multiprocessor.
constexpr double L2_BYTES_PER_CYCLE = 40, PEER_BYTES_PER_CYCLE = 32;
constexpr double USABLE_BANDWIDTH = 0.9; // of device memory's peak

} // namespace sass

#endif
