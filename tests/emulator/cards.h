// The cards that the emulator plays.
#ifndef EMULATOR_CARDS_H
#define EMULATOR_CARDS_H

#include <algorithm>
#include <cstddef>
#include <vector>

namespace emulator {

struct Model {
    const char *name;
    int major, minor, l2_megabytes;
    int shared_kilobytes, threads; // of a multiprocessor
    int largest_cluster;           // 0 where there are none
    // The multiprocessors of each group. A cluster lies in one that has as many as it has blocks.
    std::vector<int> groups;
    // For the timing model: peak rates, and the lanes that one scheduler has for float32 and
    // float64.
    double gigahertz, memory_bytes_per_nanosecond, l2_bytes_per_cycle, float_lanes, double_lanes;

    int multiprocessors() const {
        int count = 0;
        for (int group : groups) count += group;
        return count;
    }
    int reserved_shared_bytes() const { return major >= 8 ? 1024 : 0; }
    int resident_blocks(int block_threads, int registers, size_t shared_bytes) const {
        const int needed = std::max((int)shared_bytes + reserved_shared_bytes(), 1);
        return std::min({threads / block_threads, 65536 / (block_threads * ((registers + 7) & ~7)),
                         shared_kilobytes * 1024 / needed});
    }
};

// In the order of CARDS in runtime.py. Groups differ from one H100 to the next. These give the
// capacities that are commonly reported: at two blocks to a multiprocessor, 62 clusters of 4 and 30
// of 8, and at one, 30 of 4.
inline const Model MODELS[] = {
    {"H100",
     9,
     0,
     50,
     228,
     2048,
     16,
     {18, 16, 16, 16, 16, 16, 16, 10, 2, 2, 2, 2},
     1.98,
     3350,
     2800,
     32,
     16},
    {"T4", 7, 5, 4, 64, 1024, 0, {40}, 1.59, 320, 800, 16, 0.5},
    {"A100", 8, 0, 40, 164, 2048, 0, {108}, 1.41, 2039, 2800, 16, 8},
    {"RTX 4090", 8, 9, 72, 100, 1536, 0, {128}, 2.52, 1008, 2000, 32, 0.5},
    {"RTX 5090",
     12,
     0,
     96,
     100,
     1536,
     8,
     {16, 16, 16, 16, 16, 16, 16, 16, 14, 14, 14},
     2.41,
     1792,
     3000,
     32,
     0.5},
};

} // namespace emulator

#endif
