// Keeps the machine code of each kernel, and runs it in place of the kernel's emulated source.
#include "machine.h"

#include <cfenv>
#include <dlfcn.h>

using namespace emulator;

namespace {

// By card, and by where the emulated kernel lies in this library.
std::map<std::pair<int, uintptr_t>, sass::Program> programs;

} // namespace

void emulator::run_machine_code(const Grid &grid) {
    Dl_info library = {};
    dladdr((void *)run_machine_code, &library);
    const auto program =
        programs.find({grid.device, (uintptr_t)grid.kernel - (uintptr_t)library.dli_fbase});
    if (program == programs.end()) return record_fault("this kernel's machine code is not loaded");
    const DeviceAccess access;
    std::fenv_t host_environment;
    std::fegetenv(&host_environment);
    std::fesetenv(FE_DFL_ENV);
    try {
        sass::run_program(program->second, grid);
    } catch (const sass::Fault &fault) {
        record_fault(fault.what());
    }
    std::fesetenv(&host_environment);
}

EXPORT cudaError_t emulator_load_program(uintptr_t kernel, int architecture, int registers,
                                         const char *listing, const char *constants, size_t bytes) {
    const Locked locked(runtime_lock);
    try {
        programs[{current_device(), kernel}] = {
            architecture, registers, sass::decode(listing), {constants, bytes}};
    } catch (const sass::Fault &fault) {
        return refuse(cudaErrorNoKernelImageForDevice, fault.what());
    }
    return cudaSuccess;
}

// For a program that has no emulated twin, and was loaded under any free number.
EXPORT cudaError_t emulator_launch_program(uintptr_t kernel, int blocks, int threads,
                                           int cluster_blocks, size_t shared_bytes,
                                           const char *parameters, size_t bytes) {
    const Locked locked(runtime_lock);
    Dl_info library = {};
    dladdr((void *)run_machine_code, &library);
    const Grid grid = {current_device(),
                       (uint32_t)blocks,
                       threads,
                       cluster_blocks,
                       shared_bytes,
                       (void (*)(const void *))((uintptr_t)library.dli_fbase + kernel),
                       {parameters, parameters + bytes}};
    return enqueue(nullptr, Timing::late, [grid] { run_machine_code(grid); });
}
