// A row under a few allowed_ids. Its allowed tokens become the shortlist, in time that depends on
// their number, and no other logit is ever read.
#ifndef SAMPLER_CPU_ALLOWED_IDS_H
#define SAMPLER_CPU_ALLOWED_IDS_H

#include "patches.h"
#include "scan.h"

// Returns false for an id out of range.
INLINE bool mark_allowed(int dtype, const Row *row, Strip ids) {
    const Patches patches = row->patches;
    const Strip mask = *task_strip(row->task, ARG_ALLOWED);
    const int length = row->length;
    for (int i = 0; i < ids.length; i++) {
        const int64_t id = read_once(read_integer(strip_address(&ids, i), dtype));
        if (!id_in_range(ARG_ALLOWED_IDS, id, length)) return false;
        if (id < 0 || !mask_allows(&mask, (int)id)) continue;
        const uint64_t word = (uint64_t)id / WORD_BITS;
        const uint64_t earlier = patches.touched[word] & -(uint64_t)is_written(&patches, word);
        patches.touched[word] = earlier | (uint64_t)1 << (id % WORD_BITS);
        patches.written[word / WORD_BITS] |= (uint64_t)1 << (word % WORD_BITS);
    }
    return true;
}

// Gives an entry to each allowed token. The two levels of bits sort the ids and drop repeats.
// Returns false for an id out of range.
static bool enter_allowed(Row *row) {
    const Patches patches = row->patches;
    const Strip ids = *task_strip(row->task, ARG_ALLOWED_IDS);
    const int summaries = divide_up(row->chunks * CHUNK_WORDS, WORD_BITS);
    take_scratch(row, PATCH_BITMAP);
    memset(patches.written, 0, (size_t)summaries * sizeof *patches.written);
    if (!(ids.dtype == SAMPLER_INT64 ? mark_allowed(SAMPLER_INT64, row, ids)
                                     : mark_allowed(ids.dtype, row, ids)))
        return false;
    int count = 0;
    for (int summary = 0; summary < summaries; summary++) {
        for (uint64_t words = patches.written[summary]; words; words &= words - 1) {
            const int word = summary * WORD_BITS + __builtin_ctzll(words);
            patches.first_entries[word] = count;
            for (uint64_t bits = patches.touched[word]; bits; bits &= bits - 1)
                patches.ids[count++] = word * WORD_BITS + __builtin_ctzll(bits);
        }
    }
    row->patches.count = count;
    return read_history(row);
}

// Takes the place of the first pass, and returns what row_max does.
static float list_allowed(Row *row) {
    if (!enter_allowed(row) || !record_edits(row)) return float_of(OUT_OF_RANGE_BITS);
    work_out_patches(row, false);
    const Patches patches = row->patches;
    take_scratch(row, SHORTLIST);
    const Shortlist list = row->list;
    ptrdiff_t length = 0;
    for (int i = 0; i < patches.count; i += LANES) {
        const Floats logits = load(patches.logits + i);
        const Flags live = above(logits, splat(-INFINITY));
        append(list.values + length, live, logits);
        append(list.ids + length, live, floats_from_integers(as_words(load(patches.ids + i))));
        length += count_flags(live);
    }
    close_list(&row->list, length, KEEP_ALL);

    Findings findings = no_findings();
    const Floats maxima =
        lane_maxima(span_source((Span)patches.logits), patches.count, splat(-INFINITY), &findings);
    return bits_of_flags(findings.sound) == ALL_FLAGS ? max_of_lanes(maxima) : CANONICAL_NAN;
}

// How many listed tokens have this id or a lower one.
INLINE int listed_up_to(const Shortlist *list, int id) {
    int low = 0;
    for (int high = (int)list->length; low < high;) {
        const int middle = (low + high) / 2;
        if ((int)list->ids[middle] <= id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

INLINE float listed_logit(const Shortlist *list, int id) {
    const int place = listed_up_to(list, id) - 1;
    return place >= 0 && (int)list->ids[place] == id ? list->values[place] : -INFINITY;
}

// A token that is not listed ranks behind all that are, and among the others by id.
INLINE uint64_t count_up_to_unlisted(const Shortlist *list, int id) {
    return (uint64_t)(list->length + id + 1 - listed_up_to(list, id));
}

#endif
