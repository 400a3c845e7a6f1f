// Applies DRY and the n-gram ban to a slice's patches. Every block searches the whole window, and
// each of its threads a run of the distances.
#ifndef SAMPLER_CUDA_REPEATS_CUH
#define SAMPLER_CUDA_REPEATS_CUH

#include "entries.cuh"

// Returns the length of the longest repeat that this thread found.
DEVICE_CALL int record_repeats(RepeatKind kind, int positions) {
    const Task *task = &on_chip()->task;
    const Patches *patches = &on_chip()->patches;
    const RepeatRule rule = repeat_rule(task, kind, patches->history_end);
    const int share = divide_up(rule.window, THREADS);
    const int last = smaller(rule.farthest, (thread_index() + 1) * share);
    int longest = 0;
    NO_UNROLL
    for (Repeat repeat = empty_repeat(thread_index() * share + 1); repeat.distance <= last;
         repeat = next_repeat(task, rule.end, repeat)) {
        lengthen_repeat(task, &rule, &repeat);
        if (repeat.length >= rule.shortest) {
            const int entry =
                entry_of(patches, recent_token(task, rule.end, repeat.distance - 1), positions);
            if (entry != NO_ENTRY) atomic_max(&patches->repeats[entry], repeat.length + 1);
            longest = larger(longest, repeat.length);
        }
        if (repeat.distance == last) break;
    }
    return longest;
}

// A length that is above all others, for a token that is spared.
#define SPARED UINT32_MAX

// Marks this thread's share of the exempt tokens. Returns how many of the last `searched` tokens
// are, or come before, one of them; SPARED for an id out of range.
DEVICE_CALL uint32_t spare_exempt(RepeatKind kind, int searched, int positions) {
    const Patches *patches = &on_chip()->patches;
    const Strip *ids = strip(exempt_from(kind));
    int unbroken = searched;
    NO_UNROLL
    for (uint32_t place = thread_index(); place < (uint32_t)ids->length; place += THREADS) {
        const int64_t id = fetch_id(strip_address(ids, (int)place), ids->dtype);
        if (!id_in_range(exempt_from(kind), id, on_chip()->slice.length)) return SPARED;
        const int entry = entry_of(patches, id, positions);
        if (entry != NO_ENTRY) atomic_max(&patches->repeats[entry], SPARED);
        NO_UNROLL
        for (int back = 0; back < unbroken && id >= 0; back++)
            if (recent_token(&on_chip()->task, patches->history_end, back) == id) unbroken = back;
    }
    return searched - unbroken;
}

// Each thread changes the entries whose logits it worked out. Returns false for an id out of range.
DEVICE bool penalise_repeats(RepeatKind kind, int positions) {
    const OnChip *chip = on_chip();
    const Patches *patches = &chip->patches;
    for (uint32_t entry = thread_index(); entry < chip->patch_count; entry += THREADS)
        patches->repeats[entry] = 0;
    block_sync(); // the lengths are clear before any is recorded
    const int longest = (int)block_max(record_repeats(kind, positions));
    const uint32_t broken =
        block_max(spare_exempt(kind, kind == REPEATS_PENALISED ? longest : 0, positions));
    if (broken == SPARED) return false;
    NO_UNROLL
    for (uint32_t entry = thread_index(); entry < chip->patch_count; entry += THREADS) {
        const uint32_t recorded = patches->repeats[entry];
        if (recorded == 0 || recorded == SPARED) continue;
        const int length = smaller((int)recorded - 1, longest - (int)broken);
        if (length >= shortest_repeat(&chip->task, kind))
            patches->logits[entry] = bits_of(less_repeat_penalty(
                float_of(patches->logits[entry]), repeat_penalty(&chip->task, kind, length)));
    }
    return true;
}

#endif
