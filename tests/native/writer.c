// A caller's other thread, which keeps rewriting an array and needs no GIL to do so.
#include <stdatomic.h>
#include <stddef.h>
#include <string.h>

// Copies each of `count` versions over the array in turn, until `stop` is set.
void keep_writing(char *array, const char *versions, size_t bytes, int count,
                  const atomic_int *stop) {
    for (int turn = 0; !atomic_load(stop); turn = (turn + 1) % count)
        memcpy(array, versions + turn * bytes, bytes);
}
