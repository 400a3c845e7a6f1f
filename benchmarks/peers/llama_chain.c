// Drives llama.cpp's sampler chain over a batch, as llama_sampler_sample() does for one row.
#include <llama.h>
#include <math.h>

struct llama_sampler *new_chain(void) {
    return llama_sampler_chain_init(llama_sampler_chain_default_params());
}

// Gives each row's token, and where `probs` or `masked` is not NULL, that dense result too.
void run_chains(struct llama_sampler *const *chains, const float *logits, int rows, int length,
                llama_token_data *scratch, int64_t *tokens, float *probs, float *masked) {
    for (int row = 0; row < rows; row++) {
        const size_t start = (size_t)row * length;
        for (llama_token id = 0; id < length; id++) {
            scratch[id] = (llama_token_data){.id = id, .logit = logits[start + id]};
        }
        llama_token_data_array kept = {.data = scratch, .size = length, .selected = -1};
        llama_sampler_apply(chains[row], &kept);
        tokens[row] = kept.selected < 0 ? -1 : kept.data[kept.selected].id;

        float *dense = probs ? probs : masked;
        if (dense) {
            const float fill = probs ? 0 : -INFINITY;
            for (llama_token id = 0; id < length; id++) {
                dense[start + id] = fill;
            }
            for (size_t i = 0; i < kept.size; i++) {
                dense[start + kept.data[i].id] = probs ? kept.data[i].p : kept.data[i].logit;
            }
        }
    }
}
