// Draws eight tokens for each of four rows, and prints one step a line. See docs/c.md.
#include <inttypes.h>
#include <sampler.h>
#include <stdio.h>

enum { ROWS = 4, VOCABULARY = 32000, STEPS = 8 };

int main(void) {
    static float logits[ROWS][VOCABULARY]; // a model would write these at each step
    for (int row = 0; row < ROWS; row++)
        for (int id = 0; id < VOCABULARY; id++)
            logits[row][id] = (float)((id * 7919 + row * 104729) % 32003) / 256;

    float top_p[ROWS] = {0.9F, 0.5F, 1.0F, 0.1F};
    int64_t tokens[ROWS];
    const int64_t shape[] = {ROWS, VOCABULARY};

    sampler_call *call = sampler_new_call("sample");
    sampler_set_array(call, "logits", &(sampler_array){logits, SAMPLER_FLOAT32, 2, .shape = shape});
    sampler_set_array(call, "top_p", &(sampler_array){top_p, SAMPLER_FLOAT32, 1, .shape = shape});
    sampler_set_array(call, "out", &(sampler_array){tokens, SAMPLER_INT64, 1, .shape = shape});
    sampler_set_real(call, "temperature", 0.8);
    sampler_set_integer(call, "top_k", 50);
    sampler_set_integer(call, "seed", 1);

    sampler_status status = SAMPLER_OK;
    for (int step = 0; step < STEPS; step++) {
        sampler_set_integer(call, "offset", step);
        status = sampler_run(call); // which also reports any failure above
        if (status != SAMPLER_OK) break;
        for (int row = 0; row < ROWS; row++) printf("%6" PRId64, tokens[row]);
        printf("\n");
    }
    if (status != SAMPLER_OK) (void)fprintf(stderr, "%s\n", sampler_error());
    sampler_free_call(call);
    return status != SAMPLER_OK;
}
