// A llama_sampler that does the work of llama.cpp's whole chain in one call. See docs/llama_cpp.md.
//
//     const sampler_llama_setting settings[] = {{"top_k", 40}, {"min_p", 0.05}};
//     struct llama_sampler *sampler = sampler_llama_init(n_vocab, seed, settings, 2);
//     if (!sampler) puts(sampler_error());
//     llama_token token = sampler_llama_sample(sampler, context, -1);
//     llama_sampler_free(sampler);
//
// It is all in this header, which is C99 and C++, because llama.cpp's structures change between
// releases: so it is compiled against the very llama.h that your program uses.
#ifndef SAMPLER_LLAMA_H
#define SAMPLER_LLAMA_H

#include "sampler.h"

#include <assert.h>
#include <llama.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

// Any filter or edit of "step", by its name; each is off until it is set. "top_n" makes
// llama_sampler_apply leave that many of the kept tokens, in order and with their probabilities.
typedef struct {
    const char *name;
    double value;      // for a list, its length
    const void *items; // a list: of llama_logit_bias for "bias", and otherwise of llama_token
} sampler_llama_setting;

// Copies the settings and their lists. LLAMA_DEFAULT_SEED asks for fresh random numbers. Returns
// NULL for a bad setting, which sampler_error() names, or for lack of memory.
static inline struct llama_sampler *sampler_llama_init(int32_t n_vocab, uint32_t seed,
                                                       const sampler_llama_setting *settings,
                                                       size_t count);

// Like llama_sampler_sample, which also works, but reads the logits where they are. Draws a token
// and accepts it. Returns LLAMA_TOKEN_NULL if the row holds NaN or has nothing to keep. The sampler
// must be one from sampler_llama_init, and not a chain.
static inline llama_token sampler_llama_sample(struct llama_sampler *sampler,
                                               struct llama_context *context, int32_t index);
// The same for any n_vocab logits.
static inline llama_token sampler_llama_sample_logits(struct llama_sampler *sampler,
                                                      const float *logits);

// For "dry_breakers": writes the tokens whose text contains any of the strings to `ids`, which has
// room for the whole vocabulary, and returns their number.
static inline int32_t sampler_llama_breakers(const struct llama_vocab *vocab,
                                             const char *const *strings, size_t count,
                                             llama_token *ids);

// ---- The rest is private -----------------------------------------------------------------------

typedef struct {
    int64_t n_vocab;
    uint32_t seed;
    size_t count;
    sampler_llama_setting *settings;
    // "sample", or with top_n "step". Only apply has a use for the latter's results.
    sampler_call *draw, *list;
    int64_t top_n, token, rank, kept, *top_ids;
    float logprob, entropy, *top_logprobs;
    float *row; // the candidates' logits, by id
    llama_token *history;
    int64_t length, room;
    int64_t draws;
    bool lost_a_token; // for lack of memory
} sampler_llama_state_;

static inline void sampler_llama_array_(sampler_call *call, const char *name, const void *data,
                                        sampler_dtype dtype, const int64_t *length,
                                        int64_t stride) {
    const sampler_array array = {
        (void *)data, dtype, length != NULL, length, stride ? &stride : NULL, SAMPLER_PAGEABLE, 0};
    sampler_set_array(call, name, &array);
}

static inline void sampler_llama_set_(sampler_call *call, const sampler_llama_setting *setting) {
    const bool is_whole = fabs(setting->value) < 1e18 && setting->value == floor(setting->value);
    const int64_t whole = is_whole ? (int64_t)setting->value : -1;
    if (setting->items && strcmp(setting->name, "bias") == 0) {
        const llama_logit_bias *pairs = (const llama_logit_bias *)setting->items;
        sampler_llama_array_(call, "bias", &pairs->bias, SAMPLER_FLOAT32, &whole, sizeof *pairs);
        sampler_llama_array_(call, "bias_ids", &pairs->token, SAMPLER_INT32, &whole, sizeof *pairs);
    } else if (setting->items) {
        sampler_llama_array_(call, setting->name, setting->items, SAMPLER_INT32, &whole, 0);
    } else if (is_whole) {
        sampler_set_integer(call, setting->name, whole);
    } else {
        sampler_set_real(call, setting->name, setting->value);
    }
}

static inline void sampler_llama_set_row_(sampler_llama_state_ *state, sampler_call *call,
                                          const float *logits) {
    sampler_llama_array_(call, "logits", logits, SAMPLER_FLOAT32, &state->n_vocab, 0);
    sampler_llama_array_(call, "history", state->history, SAMPLER_INT32, &state->length, 0);
    sampler_set_integer(call, "offset", state->draws);
}

static inline sampler_call *sampler_llama_call_(sampler_llama_state_ *state, bool lists) {
    sampler_call *call = sampler_new_call(lists ? "step" : "sample");
    sampler_set_text(call, "order", "llama.cpp");
    if (state->seed != LLAMA_DEFAULT_SEED) sampler_set_integer(call, "seed", state->seed);
    for (size_t i = 0; i < state->count; i++)
        if (lists || strcmp(state->settings[i].name, "top_n") != 0)
            sampler_llama_set_(call, &state->settings[i]);
    sampler_llama_set_row_(state, call, state->row);
    sampler_llama_array_(call, lists ? "tokens" : "out", &state->token, SAMPLER_INT64, NULL, 0);
    if (!lists) return call;
    const int64_t *top_n = &state->top_n;
    sampler_llama_array_(call, "logprob", &state->logprob, SAMPLER_FLOAT32, NULL, 0);
    sampler_llama_array_(call, "entropy", &state->entropy, SAMPLER_FLOAT32, NULL, 0);
    sampler_llama_array_(call, "rank", &state->rank, SAMPLER_INT64, NULL, 0);
    sampler_llama_array_(call, "kept", &state->kept, SAMPLER_INT64, NULL, 0);
    sampler_llama_array_(call, "top_ids", state->top_ids, SAMPLER_INT64, top_n, 0);
    sampler_llama_array_(call, "top_logprobs", state->top_logprobs, SAMPLER_FLOAT32, top_n, 0);
    return call;
}

static inline bool sampler_llama_run_(sampler_llama_state_ *state, sampler_call *call,
                                      const float *logits) {
    sampler_llama_set_row_(state, call, logits);
    state->draws++;
    return !state->lost_a_token && sampler_run(call) == SAMPLER_OK;
}

// Copies the logits, and tells whether each record was at its own id. Compilers make slow code of
// the plain loop, so four records at a time are taken apart by hand.
static inline bool sampler_llama_copy_logits_(const llama_token_data *data, size_t size,
                                              float *row) {
    llama_token moved = 0;
    size_t i = 0;
#if defined(__clang__) || __GNUC__ >= 12
    typedef float floats __attribute__((vector_size(16)));
    typedef int32_t integers __attribute__((vector_size(16)));
    integers ids = {0, 1, 2, 3};
    integers differences = {0, 0, 0, 0};
    for (; sizeof *data == 12 && i + 4 <= size; i += 4, ids += 4) {
        floats a; // id, logit, p, id
        floats b; // logit, p, id, logit
        floats c; // p, id, logit, p
        memcpy(&a, (const char *)(data + i), 16);
        memcpy(&b, (const char *)(data + i) + 16, 16);
        memcpy(&c, (const char *)(data + i) + 32, 16);
        const floats first = __builtin_shufflevector(a, b, 1, 1, 4, 4);
        const floats last = __builtin_shufflevector(b, c, 2, 3, 5, 6);
        const floats logits = __builtin_shufflevector(first, last, 0, 2, 5, 7);
        differences |= (integers)__builtin_shufflevector(a, last, 0, 3, 4, 6) ^ ids;
        memcpy(row + i, &logits, 16);
    }
    moved = differences[0] | differences[1] | differences[2] | differences[3];
#endif
    for (; i < size; i++) {
        row[i] = data[i].logit;
        moved |= data[i].id ^ (llama_token)i;
    }
    return !moved;
}

// An earlier sampler may have dropped some candidates, or sorted them.
static inline bool sampler_llama_gather_(sampler_llama_state_ *state,
                                         const llama_token_data_array *candidates) {
    const llama_token_data *data = candidates->data;
    const size_t n_vocab = (size_t)state->n_vocab;
    float *row = state->row;
    if (candidates->size == n_vocab && sampler_llama_copy_logits_(data, n_vocab, row)) return true;
    for (size_t i = 0; i < n_vocab; i++) row[i] = -INFINITY;
    for (size_t i = 0; i < candidates->size; i++) {
        if ((size_t)data[i].id >= n_vocab) return false;
        row[data[i].id] = data[i].logit;
    }
    return true;
}

// The drawn token follows the list where it is not on it.
static inline void sampler_llama_list_(const sampler_llama_state_ *state,
                                       llama_token_data_array *candidates) {
    size_t size = 0;
    for (; (int64_t)size < state->top_n && state->top_ids[size] >= 0; size++) {
        const float logprob = state->top_logprobs[size];
        const llama_token_data listed = {(llama_token)state->top_ids[size], logprob, expf(logprob)};
        candidates->data[size] = listed;
        if (listed.id == state->token) candidates->selected = (int64_t)size;
    }
    if (candidates->selected < 0) {
        const float logprob = state->logprob;
        const llama_token_data drawn = {(llama_token)state->token, logprob, expf(logprob)};
        candidates->selected = (int64_t)size;
        candidates->data[size++] = drawn;
    }
    candidates->size = size;
    candidates->sorted = true;
}

static inline void sampler_llama_apply_(struct llama_sampler *sampler,
                                        llama_token_data_array *candidates) {
    sampler_llama_state_ *state = (sampler_llama_state_ *)sampler->ctx;
    candidates->selected = -1;
    if (!sampler_llama_gather_(state, candidates) ||
        !sampler_llama_run_(state, state->list ? state->list : state->draw, state->row))
        return;
    if (state->list) {
        sampler_llama_list_(state, candidates);
        return;
    }
    // A token that was drawn is one of the candidates.
    size_t place = (size_t)state->token;
    if (place >= candidates->size || candidates->data[place].id != state->token)
        for (place = 0; candidates->data[place].id != state->token;) place++;
    candidates->selected = (int64_t)place;
}

static inline void sampler_llama_accept_(struct llama_sampler *sampler, llama_token token) {
    sampler_llama_state_ *state = (sampler_llama_state_ *)sampler->ctx;
    if (state->length == state->room) {
        const int64_t room = 2 * state->room + 256;
        void *grown = realloc(state->history, (size_t)room * sizeof token);
        if (!grown) {
            state->lost_a_token = true;
            return;
        }
        state->history = (llama_token *)grown;
        state->room = room;
    }
    state->history[state->length++] = token;
}

static inline void sampler_llama_reset_(struct llama_sampler *sampler) {
    sampler_llama_state_ *state = (sampler_llama_state_ *)sampler->ctx;
    state->length = state->draws = 0;
    state->lost_a_token = false;
}

static inline struct llama_sampler *sampler_llama_clone_(const struct llama_sampler *sampler) {
    const sampler_llama_state_ *state = (const sampler_llama_state_ *)sampler->ctx;
    struct llama_sampler *clone =
        sampler_llama_init((int32_t)state->n_vocab, state->seed, state->settings, state->count);
    if (!clone) return NULL;
    for (int64_t i = 0; i < state->length; i++) sampler_llama_accept_(clone, state->history[i]);
    ((sampler_llama_state_ *)clone->ctx)->draws = state->draws;
    ((sampler_llama_state_ *)clone->ctx)->lost_a_token |= state->lost_a_token;
    return clone;
}

static inline void sampler_llama_free_(struct llama_sampler *sampler) {
    sampler_llama_state_ *state = (sampler_llama_state_ *)sampler->ctx;
    if (!state) return;
    for (size_t i = 0; i < state->count; i++) {
        free((void *)state->settings[i].name);
        free((void *)state->settings[i].items);
    }
    sampler_free_call(state->draw);
    sampler_free_call(state->list);
    free(state->settings);
    free(state->top_ids);
    free(state->top_logprobs);
    free(state->row);
    free(state->history);
    free(state);
}

static inline const char *sampler_llama_name_(const struct llama_sampler *sampler) {
    (void)sampler;
    return "fused-sampler";
}

static inline void *sampler_llama_copy_(const void *source, size_t bytes) {
    void *copy = malloc(bytes + sizeof(llama_logit_bias)); // an empty list has an address too
    return copy ? memcpy(copy, source, bytes) : NULL;
}

static inline bool sampler_llama_keep_(sampler_llama_state_ *state, sampler_llama_setting setting) {
    sampler_llama_setting *kept = &state->settings[state->count];
    if (!setting.name) setting.name = ""; // which the library refuses
    kept->name = (const char *)sampler_llama_copy_(setting.name, strlen(setting.name) + 1);
    if (!kept->name) return false;
    state->count++;
    kept->value = setting.value;
    // The library refuses any other length before it reads an item.
    const size_t length =
        setting.value > 0 && setting.value <= INT32_MAX ? (size_t)setting.value : 0;
    if (strcmp(setting.name, "top_n") == 0 && setting.value != 0) {
        if (setting.value > (double)state->n_vocab) kept->value = (double)state->n_vocab;
        state->top_n = kept->value >= 1 ? (int64_t)kept->value : 1;
    }
    const size_t item =
        strcmp(setting.name, "bias") == 0 ? sizeof(llama_logit_bias) : sizeof(llama_token);
    if (setting.items) kept->items = sampler_llama_copy_(setting.items, length * item);
    return kept->items || !setting.items;
}

static inline bool sampler_llama_start_(sampler_llama_state_ *state,
                                        const sampler_llama_setting *settings, size_t count) {
    state->settings = (sampler_llama_setting *)calloc(count + 1, sizeof *settings);
    state->row = (float *)calloc(state->n_vocab > 0 ? (size_t)state->n_vocab : 1, sizeof(float));
    if (!state->settings || !state->row) return false;
    for (size_t i = 0; i < count; i++)
        if (!sampler_llama_keep_(state, settings[i])) return false;
    state->draw = sampler_llama_call_(state, false);
    if (sampler_check(state->draw) != SAMPLER_OK) return false;
    if (state->top_n == 0) return true;
    state->top_ids = (int64_t *)calloc((size_t)state->top_n, sizeof(int64_t));
    state->top_logprobs = (float *)calloc((size_t)state->top_n, sizeof(float));
    if (!state->top_ids || !state->top_logprobs) return false;
    state->list = sampler_llama_call_(state, true);
    return sampler_check(state->list) == SAMPLER_OK;
}

static inline struct llama_sampler *sampler_llama_init(int32_t n_vocab, uint32_t seed,
                                                       const sampler_llama_setting *settings,
                                                       size_t count) {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wmissing-field-initializers" // later releases' hooks stay NULL
    static struct llama_sampler_i hooks = {sampler_llama_name_,  sampler_llama_accept_,
                                           sampler_llama_apply_, sampler_llama_reset_,
                                           sampler_llama_clone_, sampler_llama_free_};
#pragma GCC diagnostic pop
    sampler_llama_state_ *state = (sampler_llama_state_ *)calloc(1, sizeof *state);
    if (!state) return NULL;
    state->n_vocab = n_vocab;
    state->seed = seed;
    const bool is_ready = sampler_llama_start_(state, settings, count);
    struct llama_sampler *sampler = llama_sampler_init(&hooks, state);
    if (is_ready) return sampler;
    llama_sampler_free(sampler);
    return NULL;
}

static inline llama_token sampler_llama_sample_logits(struct llama_sampler *sampler,
                                                      const float *logits) {
    // Each file that includes this has hooks of its own, so the name is what tells.
    assert(strcmp(llama_sampler_name(sampler), sampler_llama_name_(sampler)) == 0 &&
           "pass the sampler from sampler_llama_init, and not a chain");
    sampler_llama_state_ *state = (sampler_llama_state_ *)sampler->ctx;
    if (!logits || !sampler_llama_run_(state, state->draw, logits)) return LLAMA_TOKEN_NULL;
    sampler_llama_accept_(sampler, (llama_token)state->token);
    return (llama_token)state->token;
}

static inline llama_token sampler_llama_sample(struct llama_sampler *sampler,
                                               struct llama_context *context, int32_t index) {
    return sampler_llama_sample_logits(sampler, llama_get_logits_ith(context, index));
}

static inline int32_t sampler_llama_breakers(const struct llama_vocab *vocab,
                                             const char *const *strings, size_t count,
                                             llama_token *ids) {
    int32_t found = 0;
    for (llama_token id = 0; id < llama_vocab_n_tokens(vocab); id++) {
        char text[1024];
        const int32_t length = llama_token_to_piece(vocab, id, text, sizeof text - 1, 0, true);
        text[length > 0 ? length : 0] = '\0';
        size_t i = 0;
        while (i < count && !strstr(text, strings[i])) i++;
        if (i < count) ids[found++] = id;
    }
    return found;
}

#endif
