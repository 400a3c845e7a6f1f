// Runs a fixed list of calls on the CPU, without Python, and prints a digest of each one's results.
// Usage: digest ISA THREADS CALLERS. Every caller runs the whole list, all at once.
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <sampler.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    CASES = 600,
    MOST_CALLERS = 8,
    MOST_ARRAYS = 16,
    DRAFT = 2,
    EDITS = 40,
    TOP_N = 5,
    DRAWS = 3
};

typedef struct {
    const char *function;
    sampler_call *call;
    uint64_t random;
    int64_t requests;
    int length;
    bool from_logits;
    int array_count;
    struct {
        unsigned char *data;
        size_t bytes;
    } arrays[MOST_ARRAYS];
} Case;

static bool is(const Case *test, const char *function) {
    return strcmp(test->function, function) == 0;
}

// No expression calls this twice, as compilers differ in the order of evaluation.
static uint32_t random_below(Case *test, uint32_t limit) {
    test->random = test->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(test->random >> 32) % limit;
}

#define PICK(test, ...)                                                                            \
    ((double[]){__VA_ARGS__})[random_below(test, sizeof((double[]){__VA_ARGS__}) / sizeof(double))]

static sampler_dtype random_float_dtype(Case *test) {
    return (sampler_dtype)PICK(test, SAMPLER_FLOAT32, SAMPLER_FLOAT16, SAMPLER_BFLOAT16);
}

typedef struct {
    void *data;
    int64_t count;
} Elements;

static Elements add_array(Case *test, const char *name, sampler_array array) {
    int64_t count = 1;
    for (int axis = 0; axis < array.ndim; axis++) count *= array.shape[axis];
    const size_t bytes = (size_t)(count * sampler_dtype_size(array.dtype));
    array.data = calloc(bytes + 1, 1);
    if (!array.data || test->array_count == MOST_ARRAYS) abort();
    test->arrays[test->array_count].data = array.data;
    test->arrays[test->array_count++].bytes = bytes;
    sampler_set_array(test->call, name, &array);
    return (Elements){array.data, count};
}

// A vector for each request, or in a verifier for each of its `positions`, if there are any.
static Elements add_vectors(Case *test, const char *name, sampler_dtype dtype, int positions,
                            int length) {
    const bool by_position = positions && (is(test, "verify_draft") || is(test, "verify_tree"));
    const int64_t shape[] = {test->requests, by_position ? positions : length, length};
    return add_array(test, name,
                     (sampler_array){.dtype = dtype, .ndim = by_position ? 3 : 2, .shape = shape});
}

// Exact in float32, so that every compiler and processor makes the same ones.
static float random_logit(Case *test, uint32_t levels, float spread) {
    if (random_below(test, 50) == 0) return -INFINITY;
    return ((float)random_below(test, levels) / (float)levels - 0.5F) * spread;
}

static void add_logits(Case *test, const char *name) {
    const sampler_dtype dtype = random_float_dtype(test);
    const uint32_t levels = (uint32_t)PICK(test, 4, 256, 1 << 22); // few levels make ties
    const float spread = (float)PICK(test, 0x1p-130, 2, 16, 256);
    const Elements logits = add_vectors(test, name, dtype, DRAFT + 1, test->length);
    const int64_t poisoned =
        random_below(test, 8) == 0 ? (int64_t)random_below(test, (uint32_t)logits.count) : -1;
    for (int64_t i = 0; i < logits.count; i++) {
        float logit = i == poisoned ? NAN : random_logit(test, levels, spread);
        if (!test->from_logits) logit = isinf(logit) ? 0 : fabsf(logit);
        uint32_t bits = 0;
        memcpy(&bits, &logit, sizeof bits);
        if (dtype == SAMPLER_FLOAT32)
            ((float *)logits.data)[i] = logit;
        else if (dtype == SAMPLER_BFLOAT16)
            ((uint16_t *)logits.data)[i] = (uint16_t)(bits >> 16);
        else // any float16 from a subnormal to 16, with the logit's sign
            ((uint16_t *)logits.data)[i] =
                (uint16_t)((bits >> 16 & 0x8000) | random_below(test, 0x4C00));
    }
}

static void add_ids(Case *test, const char *name, int positions, int length) {
    const Elements ids = add_vectors(test, name, SAMPLER_INT32, positions, length);
    for (int64_t i = 0; i < ids.count; i++)
        ((int32_t *)ids.data)[i] = (int32_t)random_below(test, (uint32_t)test->length);
}

static void add_floats(Case *test, const char *name, int positions, int length, float scale) {
    const Elements values = add_vectors(test, name, SAMPLER_FLOAT32, positions, length);
    for (int64_t i = 0; i < values.count; i++)
        ((float *)values.data)[i] = (float)random_below(test, 1024) * scale;
}

static void add_filters(Case *test, int seed) {
    static const char *const orders[] = {"joint", "vllm", "transformers", "llama.cpp"};
    sampler_set_integer(test->call, "seed", seed);
    sampler_set_text(test->call, "order", orders[random_below(test, 4)]);
    sampler_set_integer(test->call, "keep_ties", random_below(test, 2));
    sampler_set_integer(test->call, "top_k", (int64_t)PICK(test, 0, 0, 1, 7, 50, 3000));
    sampler_set_real(test->call, "top_p", PICK(test, 1, 1, 0.3, 0.95));
    sampler_set_real(test->call, "min_p", PICK(test, 0, 0, 0.05, 1e-9));
    if (random_below(test, 3)) return;
    sampler_set_real(test->call, "top_n_sigma", test->from_logits ? PICK(test, 0, 2) : 0);
    sampler_set_real(test->call, "typical_p", test->from_logits ? PICK(test, 1, 0.4) : 1);
    sampler_set_real(test->call, "epsilon_cutoff", PICK(test, 0, 1e-4));
    sampler_set_real(test->call, "xtc_probability", PICK(test, 0, 0.7));
    sampler_set_real(test->call, "xtc_threshold", PICK(test, 0.1, 1e-3));
    sampler_set_integer(test->call, "min_keep", (int64_t)PICK(test, 0, 5));
}

static void add_mask(Case *test, bool as_booleans) {
    const sampler_dtype dtype = as_booleans ? SAMPLER_BOOL : SAMPLER_INT32;
    const int length = as_booleans ? test->length : (test->length + 31) / 32;
    const Elements mask = add_vectors(test, "allowed", dtype, DRAFT + 1, length);
    for (int64_t i = 0; i < mask.count * sampler_dtype_size(dtype); i++) // any byte but 0 is true
        ((uint8_t *)mask.data)[i] =
            (uint8_t)(as_booleans ? PICK(test, 0, 0, 1, 128) : random_below(test, 256));
}

static void add_edits(Case *test) {
    sampler_set_real(test->call, "softcap", PICK(test, 0, 0, 0, 5));
    if (random_below(test, 2)) {
        const bool sparse = random_below(test, 2);
        add_floats(test, "bias", 0, sparse ? EDITS : test->length, 0x1p-8F);
        if (sparse) add_ids(test, "bias_ids", 0, EDITS);
    }
    if (random_below(test, 2)) {
        add_ids(test, "history", 0, EDITS);
        sampler_set_real(test->call, "repetition_penalty", 1.3);
        sampler_set_real(test->call, "frequency_penalty", 0.2);
        sampler_set_integer(test->call, "penalty_window", (int64_t)PICK(test, -1, 9));
        sampler_set_real(test->call, "dry_multiplier", PICK(test, 0, 0.8));
        sampler_set_integer(test->call, "no_repeat_ngram", (int64_t)PICK(test, 0, 0, 3));
    }
    if (random_below(test, 2)) add_mask(test, random_below(test, 2));
    if (random_below(test, 4) == 0) add_ids(test, "allowed_ids", DRAFT + 1, EDITS);
}

// As a forward call might have left it: tokens above 8 were hidden, and the rest are kept.
static void add_upstream(Case *test) {
    const int64_t row[] = {(1LL << 32) + 0xC1000000, 0, 0, 3LL << 39, 1LL << 39, 0, 0};
    const Elements saved = add_vectors(test, "saved", SAMPLER_INT64, 0, 7);
    for (int64_t i = 0; i < saved.count; i++) ((int64_t *)saved.data)[i] = row[i % 7];
    add_ids(test, "tokens", 0, 1);
    sampler_set_real(test->call, "grad_logprob", 1);
    sampler_set_real(test->call, "grad_entropy", 0.3);
}

static void add_arguments(Case *test, int number) {
    sampler_call *call = test->call;
    test->from_logits = !is(test, "sample") || random_below(test, 4);
    add_logits(test, sampler_parameter_at(test->function, 0)->name);
    if (test->from_logits)
        sampler_set_real(call, "temperature", PICK(test, 1, 1, 0.7, 3, 0, 1e-40));
    if (is(test, "softmax") || is(test, "log_softmax")) {
        sampler_set_real(call, "sink", PICK(test, -INFINITY, 1.5));
        return;
    }
    if (is(test, "logprobs_backward"))
        add_upstream(test);
    else
        add_filters(test, number);
    if (test->from_logits) add_edits(test);
    if (is(test, "sample")) {
        sampler_set_integer(call, "from_logits", test->from_logits);
        if (random_below(test, 2)) sampler_set_integer(call, "num_samples", DRAWS);
        sampler_set_integer(call, "emit_dist", random_below(test, 2));
    } else if (is(test, "logprobs")) {
        add_ids(test, "tokens", 0, 1);
        sampler_set_integer(call, "top_n", TOP_N);
    } else if (is(test, "verify_draft")) {
        add_ids(test, "draft_tokens", 0, DRAFT);
        if (random_below(test, 2)) add_floats(test, "draft_probs", DRAFT, test->length, 0x1p-24F);
    } else if (is(test, "verify_tree")) {
        add_ids(test, "draft_tokens", 0, DRAFT + 1);
        add_vectors(test, "parents", SAMPLER_INT32, 0, DRAFT + 1); // all children of the root
    }
}

static void add_results(Case *test) {
    sampler_prepare(test->call);
    sampler_array array;
    const sampler_parameter *result = NULL;
    for (int i = 0; (result = sampler_result_at(test->call, i, &array)); i++) {
        // mask_logits refuses a dtype that would round its logits.
        if (result->dtypes >> SAMPLER_FLOAT16 & 1 && !is(test, "mask_logits"))
            array.dtype = random_float_dtype(test);
        add_array(test, result->name, array);
    }
}

static uint64_t fnv_1a(uint64_t digest, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        digest = (digest ^ ((const uint8_t *)data)[i]) * 0x100000001B3U;
    return digest;
}

static uint64_t run_case(int number, const char *function) {
    Case test = {function, sampler_new_call(function),
                 .random = (uint64_t)number * 0x9E3779B97F4A7C15U};
    // One case in 25 is large enough for several threads.
    const bool large = number % 25 == 0;
    test.length = large ? 50257 : (int)PICK(&test, 1, 3, 16, 33, 255, 1000, 4099);
    test.requests = large ? 20 : 3;
    add_arguments(&test, number);
    const int first_result = test.array_count;
    add_results(&test);

    const sampler_status status = sampler_run(test.call);
    if (status != SAMPLER_OK && status != SAMPLER_BAD_ROW) {
        (void)fprintf(stderr, "case %d: %s\n", number, sampler_error());
        abort();
    }
    const char *bad_row = status == SAMPLER_OK ? "none" : sampler_error();
    uint64_t digest = fnv_1a(0, bad_row, strlen(bad_row));
    for (int i = 0; i < test.array_count; i++) {
        if (i >= first_result) digest = fnv_1a(digest, test.arrays[i].data, test.arrays[i].bytes);
        free(test.arrays[i].data);
    }
    sampler_free_call(test.call);
    return digest;
}

static void *run_cases(void *digests) {
    for (int number = 0, function = 0; number < CASES; number++) {
        ((uint64_t *)digests)[number] = run_case(number, sampler_function_at(function));
        const char *next = sampler_function_at(++function);
        if (!next || next[0] == '_') function = 0; // private ones come last
    }
    return NULL;
}

int main(int count, char **arguments) {
    static uint64_t digests[MOST_CALLERS][CASES];
    if (count != 4 || sampler_set_cpu_isa(arguments[1]) != SAMPLER_OK ||
        sampler_set_threads((int)strtol(arguments[2], NULL, 10)) != SAMPLER_OK)
        return EXIT_FAILURE;
    const long callers = strtol(arguments[3], NULL, 10);
    if (callers < 1 || callers > MOST_CALLERS) return EXIT_FAILURE;
    pthread_t threads[MOST_CALLERS];
    for (long i = 0; i < callers; i++)
        if (pthread_create(&threads[i], NULL, run_cases, digests[i]) != 0) return EXIT_FAILURE;
    for (long i = 0; i < callers; i++) {
        pthread_join(threads[i], NULL);
        for (int number = 0; number < CASES; number++)
            printf("case %d: %016" PRIx64 "\n", number, digests[i][number]);
    }
    return EXIT_SUCCESS;
}
