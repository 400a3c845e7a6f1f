// Each thread's working memory, freed when the thread ends.
#include "backend.h"

#include <pthread.h>
#include <stdlib.h>

// Memory that one huge row needed is given back by the next call that needs far less.
enum { ALWAYS_KEPT_BYTES = 32 << 20, HEADER_BYTES = 64 };

static pthread_key_t scratch_key;
static bool key_made;

__attribute__((constructor)) static void make_key(void) {
    key_made = pthread_key_create(&scratch_key, free) == 0;
}

char *sampler_thread_scratch(size_t bytes) {
    if (!key_made) return NULL;
    size_t *capacity = pthread_getspecific(scratch_key);
    if (!capacity || *capacity < bytes || *capacity > 4 * bytes + ALWAYS_KEPT_BYTES) {
        size_t *replacement = aligned_alloc(64, HEADER_BYTES + (bytes + 63) / 64 * 64);
        if (!replacement || pthread_setspecific(scratch_key, replacement) != 0) {
            free(replacement);
            return NULL;
        }
        free(capacity);
        capacity = replacement;
        *capacity = bytes;
    }
    return (char *)capacity + HEADER_BYTES;
}
