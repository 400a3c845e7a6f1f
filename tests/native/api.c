// The C interface as a user meets it, on the host. Usage: api TEST, with no GPU visible.
#include <math.h>
#include <pthread.h>
#include <sampler.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void check(bool holds, const char *what, int line) {
    if (holds) return;
    (void)fprintf(stderr, "api.c:%d: %s\nthe last error: %s\n", line, what, sampler_error());
    exit(EXIT_FAILURE);
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define FAILS(result, status, words) CHECK((result) == (status) && strstr(sampler_error(), words))
#define SHAPE(...)                                                                                 \
    .ndim = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), .shape = (int64_t[]) { __VA_ARGS__ }
#define ARRAY(its_data, its_dtype, ...)                                                            \
    (&(sampler_array){.data = (its_data), .dtype = SAMPLER_##its_dtype, __VA_ARGS__})

enum { ROWS = 2, LENGTH = 4, UNWRITTEN = -7 };

static float logits[ROWS][LENGTH] = {{1, 4, 2, 3}, {8, 5, 6, 7}};
static int64_t tokens[ROWS];
static sampler_call *call;

// A greedy call, which gives tokens 1 and 0.
static void start(void) {
    tokens[0] = tokens[1] = UNWRITTEN;
    sampler_reset_call(call, "sample");
    sampler_set_array(call, "logits", ARRAY(logits, FLOAT32, SHAPE(ROWS, LENGTH)));
    sampler_set_array(call, "out", ARRAY(tokens, INT64, SHAPE(ROWS)));
    CHECK(sampler_set_real(call, "temperature", 0) == SAMPLER_OK);
}

static bool tokens_are(int64_t first, int64_t second) {
    return tokens[0] == first && tokens[1] == second;
}

static bool gives(int64_t first, int64_t second) {
    return sampler_run(call) == SAMPLER_OK && tokens_are(first, second);
}

static void check_refusal(sampler_status status, const char *words, int line) {
    check(sampler_check(call) == status && strstr(sampler_error(), words), words, line);
    sampler_set_threads(0); // so that the run must give its own message
    check(sampler_run(call) == status && strstr(sampler_error(), words), words, line);
    check(tokens_are(UNWRITTEN, UNWRITTEN), "nothing is written", line);
}

// Spoils a good call with one step.
#define REFUSED(step, status, words) (start(), (step), check_refusal(status, words, __LINE__))

// NOLINTBEGIN(clang-analyzer-optin.core.EnumCastOutOfRange): such values must be refused
static void test_wrong_types(void) {
    const sampler_status type = SAMPLER_WRONG_TYPE;
    REFUSED(sampler_set_real(call, "top_q", 0.5), type, "takes no argument 'top_q'");
    REFUSED(sampler_set_real(call, "sink", 0.5), type, "takes no argument 'sink'");
    REFUSED(sampler_unset(call, "top_q"), type, "'top_q'");
    REFUSED(sampler_unset(call, "logits"), type, "needs the argument 'logits'");
    REFUSED(sampler_unset(call, "out"), type, "its result 'out'");
    REFUSED(sampler_set_integer(call, "emit_dist", 1), type, "its result 'out_dist'");
    REFUSED(sampler_set_real(call, "top_k", 2), type, "top_k must hold integers");
    REFUSED(sampler_set_text(call, "top_p", "0.9"), type, "top_p must");
    REFUSED(sampler_set_integer(call, "order", 0), type, "order must");
    REFUSED(sampler_set_integer(call, "history", 1), type, "history must be an array");
    REFUSED(sampler_set_array(call, "keep_ties", ARRAY(logits, BOOL, SHAPE(ROWS))), type,
            "keep_ties must");
    REFUSED(sampler_set_array(call, "out", ARRAY(tokens, FLOAT64, SHAPE(ROWS))), type,
            "got dtype float64");
    REFUSED(sampler_set_array(call, "bias", ARRAY(logits, BOOL + 1, SHAPE(LENGTH))), type,
            "got dtype unknown");
}

static void test_wrong_values(void) {
    const sampler_status value = SAMPLER_WRONG_VALUE;
    REFUSED(sampler_reset_call(call, "simple"), value, "no function is named 'simple'");
    REFUSED(sampler_set_real(call, "top_p", 1.5), value, "top_p must be in [0, 1]");
    REFUSED(sampler_set_real(call, "temperature", NAN), value, "temperature must");
    REFUSED(sampler_set_integer(call, "keep_ties", 2), value, "keep_ties must be in [0, 1]");
    REFUSED(sampler_set_text(call, "order", "mine"), value, "got 'mine'");
    REFUSED(sampler_set_real(call, "presence_penalty", 1), value, "without history");
    // The first row is good, and still gets no token.
    float min_p[] = {0.5F, 2};
    REFUSED(sampler_set_array(call, "min_p", ARRAY(min_p, FLOAT32, SHAPE(ROWS))), value,
            "min_p must be in [0, 1]");
    int32_t ids[] = {0, LENGTH};
    REFUSED(sampler_set_array(call, "allowed_ids", ARRAY(ids, INT32, SHAPE(2))), value,
            "a token id in [0, 4)");
    REFUSED(sampler_set_array(call, "bias_ids", ARRAY(ids, INT32, SHAPE(1))), value,
            "bias_ids needs bias");
}

static void test_wrong_layouts(void) {
    const sampler_status value = SAMPLER_WRONG_VALUE;
    REFUSED(sampler_set_array(call, "out", ARRAY(tokens, INT64, SHAPE(1))), value,
            "out must have shape (2,)");
    REFUSED(sampler_set_array(call, "logits", ARRAY(logits, FLOAT32, SHAPE(ROWS, 0))), value,
            "rows of 1 to");
    REFUSED(sampler_set_array(call, "logits", ARRAY(logits, FLOAT32, SHAPE(-1, LENGTH))), value,
            "impossible shape");
    REFUSED(sampler_set_array(call, "logits", ARRAY(logits, FLOAT32, SHAPE(INT64_MAX, LENGTH))),
            value, "impossible shape");
    REFUSED(sampler_set_array(call, "logits", ARRAY(logits, FLOAT32, .ndim = SAMPLER_MAX_NDIM + 1)),
            value, "0 to 64 axes");
    REFUSED(sampler_set_array(call, "top_k", ARRAY(tokens, INT64, SHAPE(ROWS))), value,
            "out overlaps top_k");
}

static void test_wrong_places(void) {
    const sampler_status value = SAMPLER_WRONG_VALUE;
    REFUSED(sampler_set_array(call, "bias",
                              ARRAY(logits, FLOAT32, SHAPE(LENGTH), .memory = SAMPLER_DEVICE)),
            value, "bias must be on the host");
    REFUSED(sampler_set_array(call, "bias",
                              ARRAY(logits, FLOAT32, SHAPE(LENGTH), .memory = SAMPLER_MANAGED + 1)),
            value, "sampler_memory");
    REFUSED(sampler_set_device(call, SAMPLER_CPU - 1), value, "device must");
    REFUSED(sampler_set_stream(call, &call), value, "stream must");
}
// NOLINTEND(clang-analyzer-optin.core.EnumCastOutOfRange)

static void test_no_gpu(void) {
    int count = -1;
    FAILS(sampler_gpu_count(&count), SAMPLER_CUDA_ERROR, "CUDA");
    CHECK(count == 0);
    REFUSED(sampler_set_device(call, 0), SAMPLER_CUDA_ERROR, "CUDA");
    sampler_set_device(call, SAMPLER_CPU);
    CHECK(gives(1, 0));
}

static void test_a_bad_row_is_reported_after_all_are_written(void) {
    start();
    logits[0][2] = NAN;
    CHECK(sampler_check(call) == SAMPLER_OK && tokens_are(UNWRITTEN, UNWRITTEN));
    FAILS(sampler_run(call), SAMPLER_BAD_ROW, "row 0 holds NaN");
    CHECK(tokens_are(-1, 0));
    sampler_set_integer(call, "invalid_token", 99);
    CHECK(gives(99, 0));
}

static void test_the_first_failure_to_set_sticks_until_a_reset(void) {
    start();
    FAILS(sampler_set_text(call, "order", "mine"), SAMPLER_WRONG_VALUE, "'mine'");
    FAILS(sampler_set_real(call, "top_q", 1), SAMPLER_WRONG_VALUE, "'mine'");
    FAILS(sampler_set_text(call, "order", "vllm"), SAMPLER_WRONG_VALUE, "'mine'");
    FAILS(sampler_unset(call, "order"), SAMPLER_WRONG_VALUE, "'mine'");
    FAILS(sampler_prepare(call), SAMPLER_WRONG_VALUE, "'mine'");
    check_refusal(SAMPLER_WRONG_VALUE, "'mine'", __LINE__);
    start();
    CHECK(gives(1, 0));
}

static void test_a_refused_run_can_be_put_right(void) {
    REFUSED(sampler_set_real(call, "top_p", 2), SAMPLER_WRONG_VALUE, "top_p");
    sampler_set_real(call, "top_p", 1);
    CHECK(gives(1, 0));
}

static void *fail_otherwise(void *unused) {
    CHECK(*sampler_error() == '\0');
    FAILS(sampler_set_cpu_isa("mmx"), SAMPLER_WRONG_VALUE, "'mmx'");
    return unused;
}

static void test_each_thread_has_its_own_message(void) {
    REFUSED(sampler_set_real(call, "top_p", 2), SAMPLER_WRONG_VALUE, "top_p");
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, fail_otherwise, NULL) == 0 &&
          pthread_join(thread, NULL) == 0);
    CHECK(strstr(sampler_error(), "top_p"));
}

static void test_null_arguments(void) {
    REFUSED(sampler_reset_call(call, NULL), SAMPLER_WRONG_VALUE, "no function");
    REFUSED(sampler_set_real(call, NULL, 1), SAMPLER_WRONG_TYPE, "no argument");
    REFUSED(sampler_unset(call, NULL), SAMPLER_WRONG_TYPE, "no argument");
    REFUSED(sampler_set_text(call, "order", NULL), SAMPLER_WRONG_VALUE, "order must");
    REFUSED(sampler_set_array(call, "bias", NULL), SAMPLER_WRONG_TYPE, "got NULL");
    REFUSED(sampler_set_array(call, "bias", ARRAY(NULL, FLOAT32, SHAPE(LENGTH))),
            SAMPLER_WRONG_VALUE, "null");
    REFUSED(sampler_set_array(call, "bias", ARRAY(logits, FLOAT32, .ndim = 1)), SAMPLER_WRONG_VALUE,
            "impossible shape");
    CHECK(!sampler_parameter_at(NULL, 0) && !sampler_uses_in_place(call, NULL));
    start();
    sampler_set_array(call, "history",
                      ARRAY(NULL, INT32, SHAPE(ROWS, 0))); // empty, so it needs no memory
    CHECK(gives(1, 0));
}

static void test_a_null_call_is_a_lack_of_memory(void) {
    int device = 0;
    sampler_array array = {0};
    const sampler_status statuses[] = {
        sampler_reset_call(NULL, "sample"),
        sampler_set_array(NULL, "logits", &array),
        sampler_set_real(NULL, "top_p", 1),
        sampler_set_integer(NULL, "top_k", 1),
        sampler_set_text(NULL, "order", "vllm"),
        sampler_unset(NULL, "top_p"),
        sampler_set_device(NULL, 0),
        sampler_set_stream(NULL, NULL),
        sampler_set_interrupt(NULL, NULL, NULL),
        sampler_find_device(NULL, &device),
        sampler_prepare(NULL),
        sampler_check(NULL),
        sampler_run(NULL),
    };
    for (size_t i = 0; i < sizeof statuses / sizeof *statuses; i++)
        FAILS(statuses[i], SAMPLER_NO_MEMORY, "no memory");
    CHECK(!sampler_result_at(NULL, 0, &array) && !sampler_is_captured(NULL) &&
          !sampler_is_slow(NULL) && !sampler_uses_in_place(NULL, "logits"));
    sampler_free_call(NULL);
}

static void test_each_run_reads_and_checks_the_arrays_anew(void) {
    int32_t only[ROWS] = {2, 3};
    start();
    sampler_set_array(call, "allowed_ids", ARRAY(only, INT32, SHAPE(ROWS, 1)));
    CHECK(gives(2, 3));
    only[0] = 0;
    CHECK(gives(0, 3));
    only[1] = LENGTH;
    FAILS(sampler_run(call), SAMPLER_WRONG_VALUE, "allowed_ids must");
}

static void test_a_description_is_copied(void) {
    int64_t shape[] = {ROWS, LENGTH};
    int64_t backwards[] = {sizeof *logits, -(int64_t)sizeof **logits};
    start();
    sampler_set_array(
        call, "logits",
        ARRAY(&logits[0][LENGTH - 1], FLOAT32, .ndim = 2, .shape = shape, .strides = backwards));
    shape[1] = backwards[1] = 0;
    CHECK(gives(2, 3));
}

static void test_an_argument_can_change_its_form_and_be_unset(void) {
    double uniforms[] = {0.999, 0};
    start();
    sampler_unset(call, "temperature");
    sampler_unset(call, "min_p"); // which was never set
    sampler_set_integer(call, "uniform", 0);
    CHECK(gives(0, 0));
    sampler_set_array(call, "uniform", ARRAY(uniforms, FLOAT64, SHAPE(ROWS)));
    CHECK(gives(3, 0));
    sampler_set_real(call, "uniform", 0.999);
    CHECK(gives(3, 3));
    sampler_set_integer(call, "top_k", 1);
    CHECK(gives(1, 0));
    sampler_unset(call, "top_k");
    CHECK(gives(3, 3));
}

static void test_a_reset_forgets_everything(void) {
    float probs[ROWS][LENGTH];
    start();
    sampler_set_stream(call, &call);
    sampler_set_device(call, 0);
    CHECK(sampler_reset_call(call, "softmax") == SAMPLER_OK);
    FAILS(sampler_run(call), SAMPLER_WRONG_TYPE, "softmax() needs the argument 'x'");
    memset(logits, 0, sizeof logits);
    sampler_set_array(call, "x", ARRAY(logits, FLOAT32, SHAPE(ROWS, LENGTH)));
    sampler_set_array(call, "out", ARRAY(probs, FLOAT32, SHAPE(ROWS, LENGTH)));
    CHECK(gives(UNWRITTEN, UNWRITTEN) && probs[1][3] == 0.25F);
}

static void test_each_run_without_a_seed_takes_a_fresh_one(void) {
    unsigned seen = 0;
    start();
    sampler_set_real(call, "temperature", 1000);
    for (int run = 0; run < 200; run++) { // which miss a token once in 10^24 times
        CHECK(sampler_run(call) == SAMPLER_OK);
        seen |= 1U << tokens[0];
    }
    CHECK(seen == (1U << LENGTH) - 1);
}

static bool count_down(void *left) { return --*(int *)left == 0; }

static void test_an_interrupt_stops_a_long_run(void) {
    enum { MANY = 1 << 12, LONG = 1 << 16 };
    static float row[LONG] = {[5] = 1};
    static int64_t many[MANY];
    const int64_t every_row_the_same[] = {0, sizeof *row};
    start();
    sampler_set_array(call, "logits",
                      ARRAY(row, FLOAT32, SHAPE(MANY, LONG), .strides = every_row_the_same));
    sampler_set_array(call, "out", ARRAY(many, INT64, SHAPE(MANY)));
    int left = 2;
    sampler_set_interrupt(call, count_down, &left);
    FAILS(sampler_run(call), SAMPLER_INTERRUPTED, "interrupted");
    CHECK(left == 0 && many[0] == 5 && many[MANY - 1] == 0);
    sampler_set_interrupt(call, NULL, &left);
    CHECK(sampler_run(call) == SAMPLER_OK && left == 0 && many[MANY - 1] == 5);
}

#define TEST(name) {#name, name}

int main(int count, char **arguments) {
    const struct {
        const char *name;
        void (*run)(void);
    } tests[] = {
        TEST(test_wrong_types),
        TEST(test_wrong_values),
        TEST(test_wrong_layouts),
        TEST(test_wrong_places),
        TEST(test_no_gpu),
        TEST(test_a_bad_row_is_reported_after_all_are_written),
        TEST(test_the_first_failure_to_set_sticks_until_a_reset),
        TEST(test_a_refused_run_can_be_put_right),
        TEST(test_each_thread_has_its_own_message),
        TEST(test_null_arguments),
        TEST(test_a_null_call_is_a_lack_of_memory),
        TEST(test_each_run_reads_and_checks_the_arrays_anew),
        TEST(test_a_description_is_copied),
        TEST(test_an_argument_can_change_its_form_and_be_unset),
        TEST(test_a_reset_forgets_everything),
        TEST(test_each_run_without_a_seed_takes_a_fresh_one),
        TEST(test_an_interrupt_stops_a_long_run),
    };
    for (size_t i = 0; count == 2 && i < sizeof tests / sizeof *tests; i++) {
        if (strcmp(tests[i].name, arguments[1]) != 0) continue;
        call = sampler_new_call("sample");
        tests[i].run();
        sampler_free_call(call);
        return EXIT_SUCCESS;
    }
    return EXIT_FAILURE;
}
