// Checks a long list of token ids on the host, in a loop that vectorises.
#ifndef SAMPLER_COMMON_ID_LISTS_H
#define SAMPLER_COMMON_ID_LISTS_H

#include "task.h"

// Has its top bit set for an id of at least `row_length`, or under -1 unless that is `skipped`.
// NOLINTNEXTLINE(bugprone-macro-parentheses): `Word` is a type
#define EXCESS_OF_ID(Word, id, row_length, skipped)                                                \
    ((skipped) ? ((Word)(row_length) - 1 - (id)) & ~(id)                                           \
               : ((Word)(row_length) - 1 - (id)) | ((id) + 1))

// Takes four parts at once, as each step that joins the result waits for the last.
INLINE bool packed_ids_in_range(const char *ids, int count, int dtype, int row_length,
                                bool skipped) {
    const int64_t part = count / 4;
    uint64_t wide[4] = {0};
    uint32_t narrow[4] = {0};
    for (int64_t i = 0; i < part; i++)
        for (int p = 0; p < 4; p++)
            if (dtype == SAMPLER_INT64)
                wide[p] |= EXCESS_OF_ID(uint64_t, ((const Loose64 *)ids)[p * part + i], row_length,
                                        skipped);
            else
                narrow[p] |= EXCESS_OF_ID(uint32_t, ((const Loose32 *)ids)[p * part + i],
                                          row_length, skipped);
    return !((wide[0] | wide[1] | wide[2] | wide[3]) >> 63) &&
           !((narrow[0] | narrow[1] | narrow[2] | narrow[3]) >> 31);
}

// The place of the first id out of range, from `first` on; or else the list's length.
INLINE int first_stray_id(int source, const Strip *ids, int first, int row_length) {
    const bool skipped = has_range(source, RANGE_TOKEN_OR_PLACEHOLDER);
    const int count = ids->length - first;
    if (count > 0 && ((strip_is_packed(ids, SAMPLER_INT64) &&
                       packed_ids_in_range(strip_address(ids, first), count, SAMPLER_INT64,
                                           row_length, skipped)) ||
                      (strip_is_packed(ids, SAMPLER_INT32) &&
                       packed_ids_in_range(strip_address(ids, first), count, SAMPLER_INT32,
                                           row_length, skipped))))
        first += count / 4 * 4;
    while (first < ids->length && id_in_range(source, strip_integer(ids, first), row_length))
        first++;
    return first;
}

#endif
