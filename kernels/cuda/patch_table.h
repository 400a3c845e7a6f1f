// The table of a slice's tokens that sparse edits changed: its layout, and its size for a job.
#ifndef SAMPLER_CUDA_PATCH_TABLE_H
#define SAMPLER_CUDA_PATCH_TABLE_H

#include "../common/history.h"

// A token's entry is its word's first entry plus the touched tokens before it in that word. Under
// allowed_ids every allowed token is a patch, and the row has no others.
typedef struct {
    // A few ids in a long slice leave most words of its bitmap empty. Then only the others are
    // stored, and a second level finds them in the same way. Otherwise these two are NULL.
    uint32_t *stored;      // a bit for each word
    uint32_t *first_words; // for each word of that

    uint32_t *touched;       // a bit for each position; NULL where the row has no sparse edits
    uint32_t *first_entries; // for each word of that
    // By entry. Until the logit is worked out, one past the last place in `bias_ids` that names it.
    uint32_t *logits;
    uint32_t *positions; // by entry
    // By entry: IN_HISTORY, and the count after the prompt. Then the slope of the token's edits.
    uint32_t *history;
    uint32_t *repeats; // by entry, if the job seeks them: one more than the longest's length, or 0
    uint32_t stored_words;
    int history_end; // as stretch_of takes it
    uint64_t hidden; // a cut, or 0. It also hides tokens that are no patches
} Patches;

// An estimate: under this many words, a second level saves too little to repay a third pass.
enum { SHORTEST_SPARSE_BITMAP = 1024 };

HOST_INLINE bool has_two_levels(int words, int capacity) {
    return words > SHORTEST_SPARSE_BITMAP && capacity < words / 4;
}

HOST_INLINE int summary_words(int words, int capacity) {
    return has_two_levels(words, capacity) ? divide_up(words, 32) : 0;
}

HOST_INLINE int most_stored_words(int words, int capacity) {
    return has_two_levels(words, capacity) ? capacity : words;
}

// For a slice whose whole bitmap would have this many words.
HOST_INLINE size_t patch_table_words(const Job *job, int words, int capacity) {
    const bool has_repeats = job_has(job, ARG_DRY_MULTIPLIER) || job_has(job, ARG_NO_REPEAT_NGRAM);
    return 2 * (size_t)(summary_words(words, capacity) + most_stored_words(words, capacity)) +
           (size_t)(3 + has_repeats) * (size_t)capacity;
}

// A window that differs by row counts as the whole history.
HOST_INLINE uint32_t window_of_job(const Job *job, bool may_act, int window) {
    return may_act ? window_size(job_scalar(job, window).integer) : 0;
}

// The most patches that a slice of `words` words can have.
HOST_INLINE int most_patches(const Job *job, int words) {
    const int64_t window =
        wider(window_of_job(job, job_may_use(job, IS_PENALTY), ARG_PENALTY_WINDOW),
              job_may_use(job, SEEKS_REPEATS)
                  ? wider(window_of_job(job, job_has(job, ARG_DRY_MULTIPLIER), ARG_DRY_WINDOW),
                          window_of_job(job, job_has(job, ARG_NO_REPEAT_NGRAM), ARG_NGRAM_WINDOW))
                  : 0);
    const int64_t tokens =
        (int64_t)job_array(job, ARG_HISTORY)->length + job_array(job, ARG_DRAFT_TOKENS)->length;
    int64_t ids = job_array(job, ARG_BIAS_IDS)->length + (tokens < window ? tokens : window);
    if (job_has(job, ARG_ALLOWED_IDS)) ids = larger(1, job_array(job, ARG_ALLOWED_IDS)->length);
    return ids < 32 * words ? (int)ids : 32 * words;
}

#endif
