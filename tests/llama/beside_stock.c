// Decodes with a real model, and gives each row to our sampler and to llama.cpp's own chain.
// For each set of settings it prints how they differed.
#include <sampler_llama.h>
#include <stdio.h>

enum { STEPS = 16, SEED = 3, WINDOW = 12 };

// As llama.cpp spells them.
typedef struct {
    const char *name;
    float temperature, top_k, top_p, min_p, typical_p, sigma, xtc, dry, repetition, frequency;
} Case;

static const Case CASES[] = {
    {"greedy", 0, 0, 1, 0, 1, 0, 0, 0, 1, 0},
    {"greedy-dry", 0, 0, 1, 0, 1, 0, 0, 0.8F, 1, 0},
    {"greedy-penalties", 0, 0, 1, 0, 1, 0, 0, 0, 1.3F, 0.2F},
    {"default", 0.8F, 40, 0.95F, 0.05F, 1, 0, 0, 0, 1, 0},
    {"min-p-dry-xtc", 1.1F, 0, 1, 0.02F, 1, 0, 1, 0.8F, 1, 0},
    {"everything", 0.7F, 60, 0.97F, 0.01F, 0.9F, 3, 1, 0.8F, 1.1F, 0.1F},
};
static const char *breakers[] = {"\n", ":", "\"", "*"};
static const llama_logit_bias BIAS[] = {{13, -1.5F}, {198, -INFINITY}};

static const struct llama_vocab *vocab;
static int32_t n_vocab;

static struct llama_sampler *new_stock(const Case *c) {
    struct llama_sampler *stages[] = {
        llama_sampler_init_logit_bias(n_vocab, c->typical_p < 1 ? 1 : 2, BIAS),
        llama_sampler_init_penalties(WINDOW, c->repetition, c->frequency, 0),
        llama_sampler_init_dry(vocab, 1024, c->dry, 1.75F, 2, 1024, breakers, 4),
        llama_sampler_init_top_n_sigma(c->sigma),
        llama_sampler_init_top_k((int32_t)c->top_k),
        llama_sampler_init_typical(c->typical_p, 0),
        llama_sampler_init_top_p(c->top_p, 0),
        llama_sampler_init_min_p(c->min_p, 0),
        llama_sampler_init_xtc(c->xtc, 0.1F, 0, SEED),
        llama_sampler_init_temp(c->temperature),
        llama_sampler_init_dist(SEED)};
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    for (size_t i = 0; i < sizeof stages / sizeof(void *); i++)
        llama_sampler_chain_add(chain, stages[i]);
    return chain;
}

static struct llama_sampler *new_ours(const Case *c, int top_n) {
    llama_token *ids = malloc((size_t)n_vocab * sizeof *ids);
    const sampler_llama_setting settings[] = {
        {"bias", c->typical_p < 1 ? 1 : 2, BIAS}, // -inf makes stock's typical NaN
        {"penalty_window", WINDOW, NULL},
        {"repetition_penalty", c->repetition, NULL},
        {"frequency_penalty", c->frequency, NULL},
        {"dry_multiplier", c->dry, NULL},
        {"dry_breakers", sampler_llama_breakers(vocab, breakers, 4, ids), ids},
        {"top_n_sigma", c->sigma, NULL},
        {"top_k", c->top_k, NULL},
        {"typical_p", c->typical_p, NULL},
        {"top_p", c->top_p, NULL},
        {"min_p", c->min_p, NULL},
        {"xtc_probability", c->xtc, NULL},
        {"temperature", c->temperature, NULL},
        {"top_n", top_n, NULL}};
    struct llama_sampler *sampler =
        sampler_llama_init(n_vocab, SEED, settings, sizeof settings / sizeof *settings);
    free(ids);
    return sampler;
}

// Leaves each token's probability in `probs`, and returns the one that was selected.
static llama_token apply(struct llama_sampler *sampler, const float *logits, float *probs) {
    llama_token_data *data = malloc((size_t)n_vocab * sizeof *data);
    for (llama_token id = 0; id < n_vocab; id++) data[id] = (llama_token_data){id, logits[id], 0};
    llama_token_data_array kept = {data, (size_t)n_vocab, -1, false};
    llama_sampler_apply(sampler, &kept);
    memset(probs, 0, (size_t)n_vocab * sizeof *probs);
    for (size_t i = 0; i < kept.size; i++) probs[kept.data[i].id] = kept.data[i].p;
    const llama_token token = kept.data[kept.selected].id; // XTC moves kept.data
    free(data);
    return token;
}

static void compare(struct llama_context *context, const Case *c) {
    enum { STOCK, LISTING, CHAINED, DIRECT, COUNT };
    struct llama_sampler *samplers[COUNT] = {new_stock(c), new_ours(c, 1000), new_ours(c, 0),
                                             new_ours(c, 0)};
    llama_token tokens[] = {464, 3290, 3332, 13, 383, 3290, 3332, 13, 383}; // "The dog sat. The..."
    int32_t count = c->dry > 0 ? sizeof tokens / sizeof *tokens : 2;
    for (int i = 0; i < COUNT * count; i++)
        llama_sampler_accept(samplers[i % COUNT], tokens[i / COUNT]);
    float *theirs = malloc(2 * (size_t)n_vocab * sizeof *theirs);
    float *ours = theirs + n_vocab;
    int strays = 0;
    int kept = 0;
    int disputed = 0;
    float error = 0;
    llama_memory_clear(llama_get_memory(context), true);
    for (int step = 0; step < STEPS; step++, count = 1) {
        if (llama_decode(context, llama_batch_get_one(tokens, count)) != 0) abort();
        const float *logits = llama_get_logits_ith(context, -1);
        apply(samplers[STOCK], logits, theirs);
        tokens[0] = apply(samplers[LISTING], logits, ours);
        strays += llama_sampler_sample(samplers[CHAINED], context, -1) != tokens[0];
        strays += sampler_llama_sample(samplers[DIRECT], context, -1) != tokens[0];
        llama_sampler_accept(samplers[STOCK], tokens[0]);
        llama_sampler_accept(samplers[LISTING], tokens[0]);
        const int before = disputed;
        float farthest = 0;
        for (llama_token id = 0; id < n_vocab; id++) {
            kept += ours[id] > 0;
            disputed += (ours[id] > 0) != (theirs[id] > 0);
            farthest = fmaxf(farthest, fabsf(ours[id] - theirs[id]));
        }
        if (disputed == before) error = fmaxf(error, farthest);
    }
    printf("%s %d %d %d %g\n", c->name, strays, kept, disputed, error);
    free(theirs);
    for (int i = 0; i < COUNT; i++) llama_sampler_free(samplers[i]);
}

int main(int count, char **arguments) {
    llama_backend_init();
    struct llama_model *model =
        count == 2 ? llama_model_load_from_file(arguments[1], llama_model_default_params()) : NULL;
    if (!model) return 1;
    vocab = llama_model_get_vocab(model);
    n_vocab = llama_vocab_n_tokens(vocab);
    struct llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, options);
    for (size_t i = 0; i < sizeof CASES / sizeof *CASES; i++) compare(context, &CASES[i]);
    llama_free(context);
    llama_model_free(model);
    return 0;
}
