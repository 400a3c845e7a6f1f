#include "ranges.h"

#include "../common/history.h"
#include "../common/id_lists.h"

#include <stdio.h>
#include <stdlib.h>

enum { NO_PLACE = -1 };

static bool host_can_read(const Job *job, int id) {
    if (!job_has_array(job, id)) return true;
    const Operand *operand = job_array(job, id);
    return operand->place == PLACE_HOST &&
           (!operand->by_slot || job_array(job, ARG_SLOTS)->place == PLACE_HOST);
}

// ---- Messages ----------------------------------------------------------------------------------

typedef struct {
    char text[96];
} Phrase;

static Phrase with_number(const char *format, long long number) {
    Phrase words;
    (void)snprintf(words.text, sizeof words.text, format, number);
    return words;
}

static Phrase describe_range(const Job *job, int id) {
    Phrase words = {""};
#define AS_PHRASE(name, test, limit, format)                                                       \
    if (has_range(id, RANGE_##name)) words = with_number((format), (limit));
    RANGES(AS_PHRASE)
    return words;
}

// A real number gets the fewest digits that tell it from every other.
static Phrase describe_number(int id, Number number) {
    if (id >= FIRST_INTEGER_ARG) return with_number("%lld", number.integer);
    Phrase words = {"nan"};
    for (int digits = 15; digits <= 17 && !isnan(number.real); digits++) {
        (void)snprintf(words.text, sizeof words.text, "%.*g", digits, number.real);
        if (strtod(words.text, NULL) == number.real) break;
    }
    const size_t whole_digits = strspn(words.text, "-0123456789");
    if (!words.text[whole_digits]) memcpy(words.text + whole_digits, ".0", sizeof ".0");
    return words;
}

// `row` is the job's output row that would read the value, and `position` its place in a vector.
static sampler_status refuse(const Call *call, const Job *job, int id, int64_t row, int position,
                             Number value) {
    Phrase at_position = {""};
    Phrase for_row = {""};
    if (position != NO_PLACE) at_position = with_number(" at position %lld", position);
    if (row != NO_PLACE && call->arguments[id].row_axes > 0)
        for_row = is_verifier(job->function) ? with_number(" for request %lld", row / job->shape[1])
                                             : with_number(" for row %lld", job->first_row + row);
    return wrong_value("%s must be %s, got %s%s%s", name_of(&call->arguments[id]),
                       describe_range(job, id).text, describe_number(id, value).text,
                       at_position.text, for_row.text);
}

// ---- Lists of ids ------------------------------------------------------------------------------

// Whether a row's setting is other than its default, or the host cannot tell.
INLINE bool may_be_on(const Job *job, int id, const RowIndex *index) {
    return !host_can_read(job, id) || !is_default(id, read_number(job, id, index));
}

INLINE uint32_t window_in_use(bool may_act, const Job *job, int id, const RowIndex *index) {
    if (!may_act) return 0;
    return host_can_read(job, id) ? window_size(read_number(job, id, index).integer)
                                  : WHOLE_HISTORY;
}

// Shortens a history to the end of what its row reads, as far as the host can tell, and returns
// where that starts.
static int history_in_use(const Job *job, const RowIndex *index, Strip *ids) {
    bool may_penalise = false;
#define AS_TEST(ID, name, functions, traits, ...)                                                  \
    may_penalise |= ((traits) & IS_PENALTY) && may_be_on(job, ARG_##ID, index);
    REAL_OPERANDS(AS_TEST)
    const uint32_t window = wider(
        window_in_use(may_penalise, job, ARG_PENALTY_WINDOW, index),
        wider(window_in_use(may_be_on(job, ARG_DRY_MULTIPLIER, index), job, ARG_DRY_WINDOW, index),
              window_in_use(may_be_on(job, ARG_NO_REPEAT_NGRAM, index), job, ARG_NGRAM_WINDOW,
                            index)));
    ids->length = 0;
    if (window == 0 || !host_can_read(job, ARG_HISTORY_LENGTH)) return 0;
    const Number length = read_number(job, ARG_HISTORY_LENGTH, index);
    if (number_in_range(job, ARG_HISTORY_LENGTH, length)) ids->length = (int)length.integer;
    while (window < (uint32_t)ids->length && strip_integer(ids, ids->length - 1) < 0) ids->length--;
    return window < (uint32_t)ids->length ? ids->length - (int)window : 0;
}

// Which tokens count depends on the parents, so where those are on the GPU, it checks both.
static sampler_status check_tree(const Call *call, const Job *job, const RowIndex *index) {
    const Strip parents = read_strip(job, ARG_PARENTS, index);
    const Strip tokens = read_strip(job, ARG_DRAFT_TOKENS, index);
    const int node = malformed_node(&parents, host_can_read(job, ARG_DRAFT_TOKENS) ? &tokens : NULL,
                                    job->row_length);
    if (node == NO_NODE) return SAMPLER_OK;
    const Number parent = {.integer = strip_integer(&parents, node)};
    if (!parent_in_range(parent.integer, node) || !host_can_read(job, ARG_DRAFT_TOKENS))
        return refuse(call, job, ARG_PARENTS, index->number, node, parent);
    return refuse(call, job, ARG_DRAFT_TOKENS, index->number, node,
                  (Number){.integer = strip_integer(&tokens, node)});
}

static sampler_status check_ids(const Call *call, const Job *job, int id, const RowIndex *index) {
    if (id == ARG_PARENTS) return check_tree(call, job, index);
    if (id == ARG_DRAFT_TOKENS && job_has(job, ARG_PARENTS)) return SAMPLER_OK;
    Strip ids = read_strip(job, id, index);
    const int first = id == ARG_HISTORY ? history_in_use(job, index, &ids) : 0;
    if ((id == ARG_DRY_BREAKERS && !may_be_on(job, ARG_DRY_MULTIPLIER, index)) ||
        (id == ARG_NGRAM_EXEMPT && !may_be_on(job, ARG_NO_REPEAT_NGRAM, index)))
        return SAMPLER_OK;

    const int position = first_stray_id(id, &ids, first, job->row_length);
    if (position == ids.length) return SAMPLER_OK;
    for (int earlier = 0; id == ARG_DRAFT_TOKENS && earlier < position; earlier++)
        if (strip_integer(&ids, earlier) == -1) return SAMPLER_OK;
    return refuse(call, job, id, index->number, position,
                  (Number){.integer = strip_integer(&ids, position)});
}

// Whether allowed_ids is really a mask, with a 0 or 1 for each token.
static bool is_mask_of_integers(const Job *job) {
    enum { TOO_LONG_FOR_CHANCE = 8 };
    const int length = job_array(job, ARG_ALLOWED_IDS)->length;
    if (length != job->row_length || length < TOO_LONG_FOR_CHANCE) return false;
    for (int64_t row = 0; row < job_rows(job); row++) {
        const RowIndex index = unmapped_row(job, row);
        const Strip ids = read_strip(job, ARG_ALLOWED_IDS, &index);
        for (int position = 0; position < length; position++)
            if ((uint64_t)strip_integer(&ids, position) > 1) return false;
    }
    return job_rows(job) > 0;
}

// ---- Operands ----------------------------------------------------------------------------------

static sampler_status check_array(const Call *call, const Job *job, uint8_t id) {
    if (id >= FIRST_OUT || has_range(id, RANGE_ANY) || !host_can_read(job, id)) return SAMPLER_OK;
    if (id == ARG_ALLOWED_IDS && is_mask_of_integers(job))
        return wrong_value("allowed_ids holds a 0 or 1 for each token, and no other ids; pass a "
                           "mask as booleans, as allowed");
    const bool by_request = is_verifier(job->function) && !has_trait(id, SAMPLER_BY_POSITION);
    const bool uses_slot = job_has(job, ARG_SLOTS) && host_can_read(job, ARG_SLOTS);
    const int64_t rows = job_rows(job);
    for (int64_t row = 0; row < rows; row += by_request ? job->shape[1] : 1) {
        RowIndex index = unmapped_row(job, row);
        if (uses_slot) {
            // Checked at each use, as the caller may have changed it since the last.
            const Number slot = read_number(job, ARG_SLOTS, &index);
            if (!number_in_range(job, ARG_SLOTS, slot))
                return refuse(call, job, ARG_SLOTS, row, NO_PLACE, slot);
            index.slot = slot.integer;
        }
        if (id >= FIRST_VECTOR_ARG) {
            TRY(check_ids(call, job, id, &index));
        } else {
            const Number value = read_number(job, id, &index);
            if (!number_in_range(job, id, value))
                return refuse(call, job, id, row, NO_PLACE, value);
        }
    }
    return SAMPLER_OK;
}

sampler_status check_ranges(const Call *call, const Job *job) {
    FOR_EACH_SCALAR (job, word) {
        const Scalar scalar = *scalar_at(job, word);
        if (!number_in_range(job, (int)scalar.id, scalar.number))
            return refuse(call, job, (int)scalar.id, NO_PLACE, NO_PLACE, scalar.number);
    }
    if (call->skips_value_checks) return SAMPLER_OK;
    FOR_EACH_ARRAY (job, word) TRY(check_array(call, job, array_at(job, word)->id));
    return SAMPLER_OK;
}
