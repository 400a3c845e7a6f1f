// Runs a fixed list of jobs on the CPU back end, without Python, and prints a digest of each one's
// results. Usage: digest ISA THREADS CALLERS. Every caller runs the whole list, all at once.
#include "../../kernels/common/job.h"

#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { CASES = 600, MOST_CALLERS = 8, DRAFT = 2, EDITS = 40, TOP_N = 5, DRAWS = 3 };

typedef struct {
    Job job;
    uint64_t random;
    int64_t rows;
    int length;
    size_t bytes[OPERAND_COUNT];
} Case;

static uint32_t random_below(Case *test, uint32_t limit) {
    test->random = test->random * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(test->random >> 32) % limit;
}

#define PICK(test, ...)                                                                            \
    ((double[]){__VA_ARGS__})[random_below(test, sizeof((double[]){__VA_ARGS__}) / sizeof(double))]

static size_t element_size(sampler_dtype dtype) {
    if (dtype == SAMPLER_INT64) return 8;
    return dtype == SAMPLER_FLOAT16 || dtype == SAMPLER_BFLOAT16 ? 2 : 4;
}

// A zeroed vector for each row, or with `per_request` for each of the job's first axis.
static void *add_array(Case *test, OperandId id, sampler_dtype dtype, int length,
                       bool per_request) {
    const int64_t step = (int64_t)element_size(dtype);
    const int64_t positions = test->job.axes == 2 && !per_request ? test->job.shape[1] : 1;
    test->bytes[id] = (size_t)(test->job.shape[0] * positions * length * step);
    test->job.operands[id] = (Operand){
        .data = calloc(test->bytes[id], 1),
        .stride = {positions * length * step, positions > 1 ? length * step : 0},
        .step = step,
        .length = length,
        .dtype = (uint8_t)dtype,
        .place = PLACE_HOST,
    };
    if (!test->job.operands[id].data) abort();
    return test->job.operands[id].data;
}

static void set_real(Case *test, OperandId id, double value) {
    test->job.operands[id] = (Operand){.place = PLACE_SCALAR, .scalar.real = value};
}

static void set_integer(Case *test, OperandId id, double value) {
    test->job.operands[id] = (Operand){.place = PLACE_SCALAR, .scalar.integer = (int64_t)value};
}

// Exact in float32, so that every compiler and processor makes the same ones.
static float random_logit(Case *test, uint32_t levels, float spread) {
    if (random_below(test, 50) == 0) return -INFINITY;
    return ((float)random_below(test, levels) / (float)levels - 0.5F) * spread;
}

static void add_logits(Case *test) {
    const sampler_dtype dtype = (sampler_dtype)random_below(test, 3);
    const uint32_t levels = (uint32_t)PICK(test, 4, 256, 1 << 22); // few levels make ties
    const float spread = (float)PICK(test, 0x1p-130, 2, 16, 256);
    void *data = add_array(test, ARG_LOGITS, dtype, test->length, false);
    const int64_t count = test->rows * test->length;
    const int64_t poisoned = random_below(test, 8) == 0 ? random_below(test, (uint32_t)count) : -1;
    for (int64_t i = 0; i < count; i++) {
        float logit = i == poisoned ? NAN : random_logit(test, levels, spread);
        if (!test->job.from_logits) logit = isinf(logit) ? 0 : fabsf(logit);
        uint32_t bits = 0;
        memcpy(&bits, &logit, sizeof bits);
        if (dtype == SAMPLER_FLOAT32)
            ((float *)data)[i] = logit;
        else if (dtype == SAMPLER_BFLOAT16)
            ((uint16_t *)data)[i] = (uint16_t)(bits >> 16);
        else // any float16 from a subnormal to 16, with the logit's sign
            ((uint16_t *)data)[i] = (uint16_t)((bits >> 16 & 0x8000) | random_below(test, 0x4C00));
    }
}

static void add_ids(Case *test, OperandId id, int length) {
    int32_t *ids = add_array(test, id, SAMPLER_INT32, length, true);
    for (int64_t i = 0; i < test->job.shape[0] * length; i++)
        ids[i] = (int32_t)random_below(test, (uint32_t)test->length);
}

static void add_floats(Case *test, OperandId id, int length, float scale) {
    float *values = add_array(test, id, SAMPLER_FLOAT32, length, id == ARG_BIAS);
    for (size_t i = 0; i < test->bytes[id] / sizeof *values; i++)
        values[i] = (float)random_below(test, 1024) * scale;
}

static void add_filters(Case *test) {
    test->job.order = (uint8_t)random_below(test, 4);
    test->job.keep_ties = random_below(test, 2);
    set_integer(test, ARG_TOP_K, PICK(test, 0, 0, 1, 7, 50, 3000));
    set_real(test, ARG_TOP_P, PICK(test, 1, 1, 0.3, 0.95));
    set_real(test, ARG_MIN_P, PICK(test, 0, 0, 0.05, 1e-9));
}

static void add_edits(Case *test) {
    if (random_below(test, 2)) {
        const bool sparse = random_below(test, 2);
        add_floats(test, ARG_BIAS, sparse ? EDITS : test->length, 0x1p-8F);
        if (sparse) add_ids(test, ARG_BIAS_IDS, EDITS);
    }
    if (random_below(test, 2)) {
        add_ids(test, ARG_HISTORY, EDITS);
        set_real(test, ARG_REPETITION_PENALTY, 1.3);
        set_real(test, ARG_FREQUENCY_PENALTY, 0.2);
    }
    if (random_below(test, 2)) {
        uint8_t *mask =
            add_array(test, ARG_ALLOWED, SAMPLER_INT32, (test->length + 31) / 32, false);
        for (size_t i = 0; i < test->bytes[ARG_ALLOWED]; i++)
            mask[i] = (uint8_t)random_below(test, 256);
    }
}

static void add_results(Case *test) {
    const Function function = (Function)test->job.function;
    if (function == FUNCTION_LOGPROBS) {
        add_ids(test, ARG_TOKEN, 1);
        add_array(test, OUT_LOGPROB, SAMPLER_FLOAT32, 1, false);
        add_array(test, OUT_RANK, SAMPLER_INT64, 1, false);
        add_array(test, OUT_COUNT, SAMPLER_INT64, 1, false);
        add_array(test, OUT_TOP_IDS, SAMPLER_INT64, TOP_N, false);
        add_array(test, OUT_TOP_LOGPROBS, SAMPLER_FLOAT32, TOP_N, false);
    } else if (function == FUNCTION_VERIFY_DRAFT) {
        add_ids(test, ARG_DRAFT_TOKENS, DRAFT);
        if (random_below(test, 2)) add_floats(test, ARG_DRAFT_PROBS, test->length, 0x1p-24F);
        add_array(test, OUT_TOKENS, SAMPLER_INT64, 1, false);
        add_array(test, OUT_COUNT, SAMPLER_INT64, 1, true);
    } else {
        if (function == FUNCTION_SAMPLE) add_array(test, OUT_TOKENS, SAMPLER_INT64, DRAWS, false);
        if (function != FUNCTION_SAMPLE || random_below(test, 2))
            add_array(test, OUT_DENSE, (sampler_dtype)random_below(test, 3), test->length, false);
    }
}

static void make_case(Case *test, int number) {
    const Function function = (Function)(number % (FUNCTION_VERIFY_DRAFT + 1));
    Job *job = &test->job;
    sampler_job_init(job, function);
    test->random = (uint64_t)number * 0x9E3779B97F4A7C15U;
    // One case in 25 is large enough for several threads.
    const bool large = number % 25 == 0;
    test->length = large ? 50257 : (int)PICK(test, 1, 3, 16, 33, 255, 1000, 4099);
    test->rows = job->shape[0] = large ? 20 : 3;
    if (function == FUNCTION_VERIFY_DRAFT) {
        job->axes = 2;
        test->rows *= job->shape[1] = DRAFT + 1;
    }
    job->from_logits = function != FUNCTION_SAMPLE || random_below(test, 4);
    set_integer(test, ARG_SEED, number);
    add_logits(test);
    if (job->from_logits) set_real(test, ARG_TEMPERATURE, PICK(test, 1, 1, 0.7, 3, 0, 1e-40));
    if (function == FUNCTION_SOFTMAX || function == FUNCTION_LOG_SOFTMAX) {
        set_real(test, ARG_SINK, PICK(test, -INFINITY, 1.5));
    } else {
        add_filters(test);
        if (job->from_logits && function != FUNCTION_MASK_LOGITS) add_edits(test);
    }
    add_results(test);
}

static uint64_t run_case(int number) {
    Case test = {0};
    make_case(&test, number);
    RangeError error;
    BadRow bad;
    if (!sampler_check_ranges(&test.job, &error) ||
        sampler_cpu_run(&test.job, 0, test.job.shape[0], &bad) != SAMPLER_OK)
        abort();
    uint64_t digest = (uint64_t)bad.row << 8 | bad.cause;
    for (int id = 0; id < OPERAND_COUNT; id++) {
        for (size_t i = 0; id >= FIRST_OUT && i < test.bytes[id]; i++)
            digest = (digest ^ (uint8_t)test.job.operands[id].data[i]) * 0x100000001B3U; // FNV-1a
        free(test.job.operands[id].data);
    }
    return digest;
}

static void *run_cases(void *digests) {
    for (int number = 0; number < CASES; number++) ((uint64_t *)digests)[number] = run_case(number);
    return NULL;
}

int main(int count, char **arguments) {
    static uint64_t digests[MOST_CALLERS][CASES];
    if (count != 4 || !sampler_cpu_choose_isa(arguments[1])) return EXIT_FAILURE;
    sampler_cpu_set_threads((int)strtol(arguments[2], NULL, 10));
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
