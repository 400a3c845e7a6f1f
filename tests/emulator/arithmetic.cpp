// Fails a kernel whose arithmetic C leaves undefined, because there a GPU and a CPU really differ:
// a GPU clamps a shift's count and a conversion's result. These are linked in place of
// UndefinedBehaviorSanitizer's handlers.
#include "threads.h"

namespace emulator {

struct SourceLocation {
    const char *file;
    uint32_t line, column;
};

static void undefined(const char *what, const SourceLocation *where, const void *code) {
    if (is_device_code()) fail("%s, at %s", what, source_of(code).c_str());
    Locked locked(runtime_lock);
    record_fault(text("%s, at %s:%u", what, where->file, where->line));
}

// NOLINTBEGIN(bugprone-reserved-identifier)
#define HANDLER(name, what)                                                                        \
    extern "C" void __ubsan_handle_##name(const SourceLocation *where) {                           \
        undefined(what, where, __builtin_return_address(0));                                       \
    }
HANDLER(shift_out_of_bounds, "a shift by a count out of range")
HANDLER(float_cast_overflow, "a float converted to an integer type that cannot hold it")
HANDLER(divrem_overflow, "an integer division by zero")
HANDLER(out_of_bounds, "an index out of its array's bounds")
// NOLINTEND(bugprone-reserved-identifier)

} // namespace emulator
