// Finds a token's entry in the table of patches, and reads the lists of ids that name tokens.
#ifndef SAMPLER_CUDA_ENTRIES_CUH
#define SAMPLER_CUDA_ENTRIES_CUH

#include "collectives.cuh"

#include "../common/edits.h"

enum { NO_ENTRY = -1, IDS_AT_ONCE = 4 };

// The place of a bit among those of its bitmap that are set, or else of the next in its word.
DEVICE int place_of_bit(const uint32_t *bitmap, const uint32_t *firsts, int word, int bit) {
    return (int)firsts[word] + count_bits(bitmap[word] & ((1U << (bit & 31)) - 1));
}

// Where a word of the slice's bitmap is stored; NO_ENTRY if it is empty and is not.
DEVICE int stored_word(const Patches *patches, int word) {
    if (!patches->stored) return word;
    if (!(patches->stored[word >> 5] >> (word & 31) & 1)) return NO_ENTRY;
    return place_of_bit(patches->stored, patches->first_words, word >> 5, word);
}

// NO_ENTRY for any number that is not the id of one of the slice's patches.
DEVICE int entry_of(const Patches *patches, int64_t id, int positions) {
    const Slice *slice = &on_chip()->slice;
    if ((uint64_t)id >= (uint64_t)slice->length) return NO_ENTRY;
    const int position = (int)id - slice->first_id;
    const int word = is_below(position, positions) ? stored_word(patches, position >> 5) : NO_ENTRY;
    if (word == NO_ENTRY || !(patches->touched[word] >> (position & 31) & 1)) return NO_ENTRY;
    return place_of_bit(patches->touched, patches->first_entries, word, position);
}

DEVICE_CALL int64_t fetch_id(const char *address, int dtype) {
    return read_integer(address, dtype);
}

// A thread's next few ids, with -1 past the end. The usual dtypes have all their loads in flight.
DEVICE void fetch_ids(const Strip *ids, uint32_t first, uint32_t count, int64_t *fetched) {
    UNROLL
    for (uint32_t i = 0, place = first; i < IDS_AT_ONCE; i++, place += THREADS) {
        const char *address = strip_address(ids, (int)(place < count ? place : first));
        if (ids->dtype == SAMPLER_INT64)
            fetched[i] = read_integer(address, SAMPLER_INT64);
        else if (ids->dtype == SAMPLER_INT32)
            fetched[i] = read_integer(address, SAMPLER_INT32);
        else
            fetched[i] = fetch_id(address, ids->dtype);
    }
    UNROLL
    for (uint32_t i = 0; i < IDS_AT_ONCE; i++)
        if (first + i * THREADS >= count) fetched[i] = -1;
}

// Given one value in each thread.
DEVICE_CALL uint32_t block_max(uint32_t value) {
    return warp_max((uint32_t)gather_warps(warp_max(value)));
}

#endif
