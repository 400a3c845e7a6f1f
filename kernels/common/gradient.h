// The gradient of a row's logprob and entropy, with its kept set held constant.
//
// A kept token of weight w and probability p gets -p / temperature times
// grad_logprob + grad_entropy * (ln w + mean_depth), and the scored one grad_logprob / temperature
// more. All of that is known from the forward call's sums, so a row is read once.
#ifndef SAMPLER_COMMON_GRADIENT_H
#define SAMPLER_COMMON_GRADIENT_H

#include "edits.h"
#include "softmax.h"
#include "sums.h"

// Tokens more temperatures than this below the first weigh under 2^-64, and get 0. Their products
// could be subnormal, which is slow.
#define FARTHEST_GAP 45.0F

// Ids and cuts count from the call's first column.
typedef struct {
    bool is_fill; // and then no logit is read
    float fill;
    Measure weights;
    Priority cut;
    Priority weighty; // the kept tokens within FARTHEST_GAP
    Priority hidden;  // the first tokens, which a filter dropped
    float base;       // a token's share is w * (base + slope * log2(w))
    float slope;
    float own; // what the scored token gets on top
    int token; // -1 where it lies elsewhere
} Gradient;

// A row that nothing depends on gets 0 even if it is bad, as padding may be.
INLINE Gradient gradient_of(const Job *job, const Task *task, bool in_range) {
    Gradient gradient = {
        true, CANONICAL_NAN, measure_count(), 0, 0, NOTHING_HIDDEN, 0.0F, 0.0F, 0.0F, -1};
    if (!in_range) return gradient;
    const float of_logprob = task_token(task) >= 0 ? task->settings[ARG_GRAD_LOGPROB].real : 0.0F;
    const float of_entropy = task->settings[ARG_GRAD_ENTROPY].real;
    if (of_logprob == 0.0F && of_entropy == 0.0F) gradient.fill = 0.0F;
    const Saved saved = read_saved(task_strip(task, ARG_SAVED));
    if (gradient.fill == 0.0F || !is_good(&saved)) return gradient;

    const float max = value_of_key(saved.max);
    const float temperature = weighing_temperature(task->settings[ARG_TEMPERATURE].real);
    // Only ties have a gradient at a lower temperature, and 1 / temperature would overflow.
    const float sharpness = 1.0F / fmaxf(temperature, 0x1p-100F);
    const float factor = -sharpness / ((float)saved.sums.total * 0x1p-39F);
    const int first_id = (int)task->settings[ARG_FIRST_ID].integer;
    const int token = task_token(task) - first_id;
    gradient.weights = measure_logits(max, temperature);
    gradient.cut = shorter_cut(KEEP_ALL, cut_within(saved.cut, first_id, job_row_length(job)));
    gradient.weighty = shorter_cut(gradient.cut, cut_at_value(max - FARTHEST_GAP * temperature));
    if (saved.hidden)
        gradient.hidden = cut_within(hidden_cut(&saved), first_id, job_row_length(job));
    gradient.base = fmaf(of_entropy, mean_depth(&saved.sums), of_logprob) * factor;
    gradient.slope = of_entropy * (float)LN_2 * factor;
    gradient.own = of_logprob * sharpness;
    gradient.token = token >= 0 && token < job_row_length(job) ? token : -1;
    // Machines make NaNs of different bits, so a row that could overflow is the canonical one.
    gradient.is_fill =
        !(fabsf(gradient.base) + 256.0F * fabsf(gradient.slope) + fabsf(gradient.own) <= 0x1p127F);
    return gradient;
}

// For weighty tokens.
INLINE Floats shares_of(const Gradient *gradient, Floats gaps, Floats weights) {
    return weights * fused(gaps * splat(gradient->weights.scale), splat(gradient->slope),
                           splat(gradient->base));
}

// With respect to any one token's edited logit.
INLINE float token_gradient(const Gradient *gradient, float logit, int id) {
    const Floats gap = logit_gap(&gradient->weights, splat(logit));
    const Floats weight = exp2_of_product(gap, splat(gradient->weights.scale));
    const Priority priority = priority_of(logit, id);
    if (priority >= gradient->hidden) return 0.0F;
    const float share =
        priority >= gradient->weighty ? first_lane(shares_of(gradient, gap, weight)) : 0.0F;
    return id == gradient->token && priority >= gradient->cut ? share + gradient->own : share;
}

#endif
