// Words faults and carries them to the caller as CUDA errors. Unlike CUDA's they are not sticky:
// once reported, the emulator works again.
#include "emulator.h"

#include <cstdarg>
#include <cstdio>
#include <dlfcn.h>
#include <utility>

namespace emulator {

Settings settings;
Counters counters;
std::recursive_mutex runtime_lock;

static std::string unreported_fault;
static thread_local std::string last_reason;

std::string text(const char *format, ...) { // NOLINT(cert-dcl50-cpp)
    char buffer[1024];
    va_list values;
    va_start(values, format);
    (void)vsnprintf(buffer, sizeof buffer, format, values);
    va_end(values);
    return buffer;
}

std::string source_of(const void *return_address) {
    Dl_info library;
    if (!dladdr(return_address, &library)) return "?";
    long offset = (const char *)return_address - (const char *)library.dli_fbase - 1;
    std::string command = text("addr2line -i -s -e '%s' %#lx", library.dli_fname, offset);
    FILE *output = popen(command.c_str(), "r"); // NOLINT(cert-env33-c, bugprone-command-processor)
    if (!output) return "?";
    std::string lines;
    for (char line[256]; fscanf(output, "%255s%*[^\n]", line) == 1;)
        lines += (lines.empty() ? "" : " < ") + std::string(line);
    pclose(output);
    return lines;
}

cudaError_t refuse(cudaError_t error, const std::string &reason) {
    last_reason = "emulator: " + reason;
    return error;
}

void record_fault(const std::string &fault) {
    if (unreported_fault.empty()) unreported_fault = fault;
}

cudaError_t report_fault() {
    if (host_touched_device_memory()) record_fault("host code touched device memory");
    if (unreported_fault.empty()) return cudaSuccess;
    return refuse(cudaErrorLaunchFailure, std::exchange(unreported_fault, ""));
}

} // namespace emulator

using namespace emulator;

const char *cudaGetErrorString(cudaError_t error) {
    return error == cudaErrorMemoryAllocation ? "out of memory" : last_reason.c_str();
}

cudaError_t cudaGetLastError() { return cudaSuccess; }

EXPORT const char *emulator_last_reason() { return last_reason.c_str(); }
EXPORT Settings *emulator_settings() { return &settings; }
EXPORT Counters *emulator_counters() { return &counters; }
