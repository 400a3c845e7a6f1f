// A row while the CPU works on it, and the memory that takes.
#ifndef SAMPLER_CPU_ROW_H
#define SAMPLER_CPU_ROW_H

#include "../common/ownership.h"
#include "../common/primitives.h"
#include "../common/priority.h"
#include "../common/task.h"
#include "backend.h"
#include "weigh.h"

// Rows are handled in chunks. A tile is one lane of a chunk, so its tokens lie LANES apart, and a
// run of likely tokens falls into many tiles.
enum { CHUNK = 256, WORD_BITS = 64, CHUNK_WORDS = CHUNK / WORD_BITS };

// An estimate of what a job can keep in a core's own cache, if that has 1 MB.
enum { USABLE_CACHE_BYTES = 800 << 10 };

// 16 KB of floats, which leaves room for their source in the first cache.
enum { BUFFER_CHUNKS = 16 };

// Tuned: listing one of allowed_ids costs about as much as reading this many tokens under a mask.
enum { TOKENS_PER_LISTED = 48 };

// Every token from some priority up, in id order. Once a filter has made this short, later steps
// need not look at the row.
typedef struct {
    float *values; // padded with NaN to a whole vector
    float *ids;    // exact, as rows end at 2^24
    ptrdiff_t length;
    Priority floor; // NOTHING_LISTED before the first gather
} Shortlist;

// The allowed tokens that sparse edits changed, in id order. A token's entry is its word's first
// entry plus the touched tokens before it in that word.
typedef struct {
    uint64_t *touched;      // a bit for each id
    int32_t *first_entries; // for each word of that, and one more
    int32_t *ids;
    float *logits;
    int count;
    // Where a row is all listed, every allowed token is a patch, and clearing all of `touched`
    // would take too long. So this has a bit for each of its words that was written. The others
    // hold anything.
    uint64_t *written;
} Patches;

// Some tokens, each once and with a count. It is emptied in no time.
typedef struct {
    int32_t *ids;
    uint32_t *counts;
    uint32_t *places; // by id, in the two arrays above; anything for an id that is not there
    int size;
} TokenCounts;

// A token that is not there yet is added, with a count of 0.
INLINE uint32_t *count_in(TokenCounts *tokens, int id) {
    const uint32_t place = tokens->places[id];
    if (place < (uint32_t)tokens->size && tokens->ids[place] == id) return &tokens->counts[place];
    tokens->places[id] = (uint32_t)tokens->size;
    tokens->ids[tokens->size] = id;
    tokens->counts[tokens->size] = 0;
    return &tokens->counts[tokens->size++];
}

// The parts of a row's memory that serve several uses.
typedef enum {
    FIRST_WORK_ROOM = 1,  // a float for each token
    SECOND_WORK_ROOM = 2, // the same. It follows the first, so together they hold 64-bit words
    BUFFER_ROOM = 4,      // BUFFER_CHUNKS of floats, which is too much for a small stack
    LIST_ROOM = 8,        // Shortlist.values
    BITMAP_ROOM = 16,     // Patches.touched
} Room;

// Those uses, in the order in which a row may meet them.
typedef enum {
    SHORT_ROW_WEIGHTS = USE_OF(BUFFER_ROOM), // and after them, copies of rows that are not packed
    ALLOWED_BITMAP = USE_OF(BITMAP_ROOM),    // allowed_ids, on their way into the mask
    PATCH_BITMAP = USE_OF(BITMAP_ROOM),
    PATCH_BIASES = USE_OF(FIRST_WORK_ROOM),  // by entry, until the logits are worked out
    PATCH_COUNTS = USE_OF(SECOND_WORK_ROOM), // the same, as `penalised` takes them
    REPEAT_PENALTIES = USE_OF(LIST_ROOM),    // the same
    PATCH_SLOPES = USE_OF(SECOND_WORK_ROOM), // by entry, for a gradient
    CONVERTED_CHUNKS = USE_OF(BUFFER_ROOM),  // in the first pass
    GROUP_MAXIMA = USE_OF(FIRST_WORK_ROOM),
    ROW_SAMPLE = USE_OF(LIST_ROOM),
    UPPER_PART = USE_OF(FIRST_WORK_ROOM), // of a partition
    LOWER_PART = USE_OF(SECOND_WORK_ROOM),
    EDITED_CHUNKS = USE_OF(BUFFER_ROOM), // while their tokens are listed
    SHORTLIST = USE_OF(LIST_ROOM),
    BUCKET_HANDICAPS = USE_OF(FIRST_WORK_ROOM), // during a race
    PATCH_WEIGHTS = USE_OF(FIRST_WORK_ROOM),
    STORED_WEIGHTS = USE_OF(LIST_ROOM), // from the kept set's total to the dense result
    TOKEN_TOTALS = USE_OF(FIRST_WORK_ROOM | SECOND_WORK_ROOM), // running, for many draws
    TOP_TOKENS = USE_OF(FIRST_WORK_ROOM | SECOND_WORK_ROOM),
} ScratchUse;

struct Row {
    const Task *task;
    Strip logits;
    int length;
    int chunks;
    bool from_logits;
    bool writes_probs;
    bool fits_cache;          // the whole job's logits and dense result
    const char *upcoming;     // the logits of this thread's next row, where that is known
    ptrdiff_t upcoming_bytes; // that are left to prefetch
    bool has_dense_bias;
    bool is_buffered;   // a dense bias or a conversion makes each chunk pass through a buffer
    bool has_few_ids;   // as allowed_ids
    bool ignores_edits; // from row_forget_edits to the next row_max
    bool is_all_listed; // under a few allowed_ids: the shortlist is all there is of the row
    bool hides_tokens;
    uint64_t *visible; // if so, a bit for each id that is neither banned nor patched
    uint8_t *exempt;   // a bit for each id that DRY or the n-gram ban spares
    int history_end;   // as stretch_of takes it
    float max;
    float *tile_maxima;
    int32_t *hot_chunks;
    uint64_t *running_totals; // by chunk, from the last row_total
    Shortlist list;
    Patches patches;
    // Draft tokens are counted as they are accepted, so that a node need not read all earlier ones.
    TokenCounts drafts;
    TokenCounts repeats;     // the tokens that would extend one
    float *repeat_penalties; // theirs, in the same order
    char *stored_weights;    // of the whole chunks, where the kept set's total left them
    float *packed;           // a copy of a row that is slow to read, or has a softcap
    uint32_t *draw_guide;    // see draw_many
    // Reached only through take_scratch and owned_scratch.
    float *work_rooms[2];
    float *buffer_room;
    Owners owners;
    Protocol protocol;
};

INLINE Protocol *row_protocol(Row *row) { return &row->protocol; }

INLINE bool owns_scratch(const Row *row, ScratchUse use) { return owns_rooms(&row->owners, use); }

// The memory of a use, to read what it left there.
INLINE void *owned_scratch(const Row *row, ScratchUse use) {
    ASSERT(owns_scratch(row, use));
    if (use & FIRST_WORK_ROOM) return row->work_rooms[0];
    if (use & SECOND_WORK_ROOM) return row->work_rooms[1];
    if (use & BUFFER_ROOM) return row->buffer_room;
    return use & LIST_ROOM ? (void *)row->list.values : (void *)row->patches.touched;
}

// The memory of a use, to write. Any other use of the shortlist's room ends the shortlist.
INLINE void *take_scratch(Row *row, ScratchUse use) {
    take_rooms(&row->owners, use);
    if (use & LIST_ROOM && use != SHORTLIST) row->list.floor = NOTHING_LISTED;
    return owned_scratch(row, use);
}

INLINE void *carve(char *memory, size_t *used, size_t count, size_t size) {
    void *part = memory ? memory + *used : NULL;
    // Five extra lines, an odd number, keep the parts from starting in the same sets of the cache.
    *used += (count * size + 63) / 64 * 64 + 320;
    return part;
}

INLINE TokenCounts carve_counts(char *memory, size_t *used, size_t tokens) {
    TokenCounts counts = {0};
    counts.ids = carve(memory, used, tokens, sizeof(int32_t));
    counts.counts = carve(memory, used, tokens, sizeof(uint32_t));
    counts.places = carve(memory, used, tokens, sizeof(uint32_t));
    return counts;
}

// Returns the bytes needed. Most calls touch only the first few pages of most parts.
INLINE size_t lay_out(Row *row, const Job *job, char *memory) {
    const size_t chunks = (size_t)row->chunks;
    const size_t tokens = (chunks + 1) * CHUNK;
    size_t used = 0;
    row->tile_maxima = carve(memory, &used, chunks * LANES, sizeof(float));
    row->hot_chunks = carve(memory, &used, chunks + 1, sizeof(int32_t));
    row->running_totals = carve(memory, &used, chunks, sizeof(uint64_t));
    row->visible = carve(memory, &used, chunks * CHUNK_WORDS + 1, sizeof(uint64_t));
    row->patches.touched = carve(memory, &used, chunks * CHUNK_WORDS, sizeof(uint64_t));
    row->patches.first_entries = carve(memory, &used, chunks * CHUNK_WORDS + 1, sizeof(int32_t));
    row->list.values = carve(memory, &used, tokens, sizeof(float));
    row->list.ids = carve(memory, &used, tokens, sizeof(float));
    row->work_rooms[0] = carve(memory, &used, tokens, sizeof(float));
    row->work_rooms[1] = carve(memory, &used, tokens, sizeof(float));
    row->patches.logits = carve(memory, &used, tokens, sizeof(float));
    row->patches.ids = carve(memory, &used, tokens, sizeof(int32_t));
    row->packed = carve(memory, &used, tokens, sizeof(float));
    row->draw_guide = carve(memory, &used, tokens, sizeof(uint32_t));
    row->buffer_room = carve(memory, &used, (size_t)BUFFER_CHUNKS * CHUNK, sizeof(float));
    row->patches.written =
        carve(memory, &used, chunks * CHUNK_WORDS / WORD_BITS + 1, sizeof(uint64_t));
    if (is_verifier(job->function)) row->drafts = carve_counts(memory, &used, tokens);
    if (!job_has(job, ARG_DRY_MULTIPLIER) && !job_has(job, ARG_NO_REPEAT_NGRAM)) return used;
    row->exempt = carve(memory, &used, chunks * CHUNK_WORDS, sizeof(uint64_t));
    row->repeats = carve_counts(memory, &used, tokens);
    row->repeat_penalties = carve(memory, &used, tokens, sizeof(float));
    return used;
}

INLINE bool allocate_row(Row *row, const Job *job) {
    row->length = job_row_length(job);
    row->chunks = divide_up(row->length, CHUNK);
    row->from_logits = job->from_logits;
    row->writes_probs = job_has(job, OUT_DENSE) &&
                        ((IN(SAMPLE) | IN(MASKED_PROBS) | IN(SOFTMAX)) >> job->function & 1);
    const int token_bytes = element_bytes(job_array(job, ARG_LOGITS)->dtype) +
                            element_bytes(job_array(job, OUT_DENSE)->dtype);
    row->fits_cache = job_rows(job) * row->length <= USABLE_CACHE_BYTES / token_bytes;
    row->ignores_edits = false;
    row->has_few_ids = job_has(job, ARG_ALLOWED_IDS) &&
                       job_array(job, ARG_ALLOWED_IDS)->length <= row->length / TOKENS_PER_LISTED;
    row->upcoming_bytes = 0;
    row->drafts = row->repeats = (TokenCounts){0};
    char *memory = sampler_thread_scratch(lay_out(row, job, NULL));
    lay_out(row, job, memory);
    return memory != NULL;
}

INLINE int chunk_length(int length, int chunk) { return smaller(CHUNK, length - chunk * CHUNK); }

INLINE Floats chunk_maxima(const Row *row, int chunk) {
    return load(row->tile_maxima + (ptrdiff_t)chunk * LANES);
}

static void close_list(Shortlist *list, ptrdiff_t length, Priority floor) {
    store(list->values + length, splat(CANONICAL_NAN));
    store(list->ids + length, splat(0.0F));
    list->length = length;
    list->floor = floor;
}

// Fetches a little more of the next row. Steps that are bound by arithmetic call this, as they
// leave memory idle. Their numbers of bytes are tuned.
INLINE void prefetch_upcoming(Row *row, int bytes) {
    if (row->upcoming_bytes < bytes) return;
    for (int byte = 0; byte < bytes; byte += 64) __builtin_prefetch(row->upcoming + byte, 0, 2);
    row->upcoming += bytes;
    row->upcoming_bytes -= bytes;
}

INLINE int row_workers(const Row *row) {
    (void)row;
    return 1;
}

INLINE int row_worker(const Row *row) {
    (void)row;
    return 0;
}

INLINE uint64_t backend_broadcast(Row *row, uint64_t word) {
    (void)row;
    return word;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the builtin writes through it
INLINE void record_bad_row(uint64_t *first_bad_row, uint64_t record) {
    uint64_t seen = __atomic_load_n(first_bad_row, __ATOMIC_RELAXED);
    while (record < seen && !__atomic_compare_exchange_n(first_bad_row, &seen, record, true,
                                                         __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
    }
}

#endif
