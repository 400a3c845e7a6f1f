// Each thread's working memory, freed when the thread ends.
#include "backend.h"

#include <pthread.h>
#include <stdlib.h>

// Enough for rows of a million tokens. Longer ones take far longer than a fresh allocation does.
enum { MOST_KEPT_BYTES = 40 << 20, HEADER_BYTES = 64 };

static pthread_key_t scratch_key;
static bool key_made;

__attribute__((constructor)) static void make_key(void) {
    key_made = pthread_key_create(&scratch_key, free) == 0;
}

char *sampler_thread_scratch(size_t bytes) {
    if (!key_made) return NULL;
    size_t *capacity = pthread_getspecific(scratch_key);
    if (!capacity || *capacity < bytes) {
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

void sampler_trim_thread_scratch(void) {
    size_t *capacity = key_made ? pthread_getspecific(scratch_key) : NULL;
    if (capacity && *capacity > MOST_KEPT_BYTES && pthread_setspecific(scratch_key, NULL) == 0)
        free(capacity);
}
