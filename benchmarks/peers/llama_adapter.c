// Exports sampler_llama.h, and times a sampler as llama.cpp calls it.
#include <sampler_llama.h>

struct llama_sampler *new_adapter(int32_t n_vocab, uint32_t seed,
                                  const sampler_llama_setting *settings, size_t count) {
    return sampler_llama_init(n_vocab, seed, settings, count);
}

// Draws from each row in turn and accepts the token. With `scratch` this is llama_sampler_sample()
// without its context, and otherwise the direct call.
void decode(struct llama_sampler *sampler, const float *logits, int rows, int length,
            llama_token_data *scratch, llama_token *tokens) {
    for (int row = 0; row < rows; row++, logits += length) {
        if (!scratch) {
            tokens[row] = sampler_llama_sample_logits(sampler, logits);
            continue;
        }
        for (llama_token id = 0; id < length; id++)
            scratch[id] = (llama_token_data){.id = id, .logit = logits[id]};
        llama_token_data_array candidates = {.data = scratch, .size = length, .selected = -1};
        llama_sampler_apply(sampler, &candidates);
        tokens[row] = candidates.data[candidates.selected].id;
        llama_sampler_accept(sampler, tokens[row]);
    }
}
