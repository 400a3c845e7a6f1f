// Measures the weights of one instruction set, chosen with a macro as in kernels/common/lanes.h.
// Prints lines of a name and numbers.
#pragma GCC diagnostic ignored "-Wunused-function" // this uses only a part of the back end
#ifdef __clang__
#pragma clang diagnostic ignored "-Wundefined-internal"
#endif

#include "../../kernels/cpu/rough_weight.h"

#include <stdio.h>

enum { CHUNK = 256, POINTS = 100000 };

static double exact_sum(const Measure *measure, const float *logits) {
    float weights[CHUNK];
    store_weights(measure, (Span)logits, CHUNK, 1.0F, weights);
    double sum = 0.0;
    for (int i = 0; i < CHUNK; i++) sum += weights[i];
    return sum;
}

// Weights of one size err the same way, so their errors add up. One heavy token among them makes
// every later addition round coarsely.
static double worst_rough_error(float temperature, bool has_heavy_token) {
    const Measure measure = measure_logits(3.0F, temperature);
    const RoughMeasure rough = rough_measure(&measure);
    double worst = 0.0;
    for (int step = 0; step < POINTS; step += 7) {
        float logits[CHUNK];
        for (int i = 0; i < CHUNK; i++)
            logits[i] = 3.0F - temperature * 18.0F * (float)step / POINTS;
        if (has_heavy_token) logits[0] = 3.0F;
        const double exact = exact_sum(&measure, logits) * 0x1p39;
        const double total = (double)rough_total(&rough, span_source((Span)logits), CHUNK);
        worst =
            fmax(worst, (fabs(total - exact) - 0.5) / exact); // the total is then made an integer
    }
    return worst;
}

static double worst_weight_error(void) {
    double worst = 0.0;
    for (int step = 0; step < POINTS; step++) {
        const float exponent = -1.0F * (float)step / POINTS; // whole numbers only scale the result
        const float weight = first_lane(exp2_of_product(splat(exponent), splat(1.0F)));
        worst = fmax(worst, fabs(weight / exp2((double)exponent) - 1.0));
    }
    return worst;
}

int main(void) {
    printf("lanes %d\nweight_error %.17g\n", LANES, worst_weight_error());
    printf("rough_polynomial");
    for (int power = 0; power <= ROUGH_DEGREE; power++) printf(" %.17g", rough_coefficient(power));
    printf("\nrough_bound %.17g\nrough_errors", ldexp(1.0, -ROUGH_BITS));
    for (int i = 0; i < 4; i++) printf(" %.17g", worst_rough_error(i / 2 ? 0.7F : 1.0F, i % 2));
    printf("\n");
    return 0;
}

#ifdef END_TARGET
END_TARGET
#endif
