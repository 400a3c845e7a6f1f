// Generates text with llama.cpp, and samples it with min-p, DRY and XTC in one call.
//
//     llama model.gguf "The lighthouse keeper"
#include <sampler_llama.h>
#include <stdio.h>

enum { MOST_PROMPT_TOKENS = 256, NEW_TOKENS = 40, SEED = 1 };

static struct llama_sampler *new_sampler(const struct llama_vocab *vocab) {
    const int32_t n_vocab = llama_vocab_n_tokens(vocab);
    const char *const strings[] = {"\n", ":", "\"", "*"};
    llama_token *breakers = (llama_token *)malloc((size_t)n_vocab * sizeof *breakers);
    if (!breakers) return NULL;
    const sampler_llama_setting settings[] = {
        {"temperature", 0.8, NULL},
        {"min_p", 0.05, NULL},
        {"xtc_probability", 0.5, NULL},
        {"dry_multiplier", 0.8, NULL},
        {"dry_breakers", (double)sampler_llama_breakers(vocab, strings, 4, breakers), breakers},
    };
    struct llama_sampler *sampler =
        sampler_llama_init(n_vocab, SEED, settings, sizeof settings / sizeof *settings);
    if (!sampler) (void)fprintf(stderr, "%s\n", sampler_error());
    free(breakers);
    return sampler;
}

static bool generate(struct llama_context *context, const struct llama_vocab *vocab,
                     struct llama_sampler *sampler, const char *prompt) {
    llama_token tokens[MOST_PROMPT_TOKENS];
    int32_t count = llama_tokenize(vocab, prompt, (int32_t)strlen(prompt), tokens,
                                   MOST_PROMPT_TOKENS, true, true);
    for (int32_t i = 0; i < count; i++) llama_sampler_accept(sampler, tokens[i]); // for DRY to see
    printf("%s", prompt);
    for (int i = 0; i < NEW_TOKENS; i++, count = 1) {
        if (count < 1 || llama_decode(context, llama_batch_get_one(tokens, count)) != 0)
            return false;
        tokens[0] = sampler_llama_sample(sampler, context, -1);
        if (tokens[0] == LLAMA_TOKEN_NULL) return false;
        if (llama_vocab_is_eog(vocab, tokens[0])) break;
        char text[256];
        const int32_t length = llama_token_to_piece(vocab, tokens[0], text, sizeof text, 0, true);
        printf("%.*s", length > 0 ? length : 0, text);
    }
    printf("\n");
    return true;
}

int main(int count, char **arguments) {
    if (count != 3) return fputs("usage: llama MODEL.gguf PROMPT\n", stderr), 2;
    llama_backend_init();
    struct llama_model *model =
        llama_model_load_from_file(arguments[1], llama_model_default_params());
    if (!model) return 1;
    const struct llama_vocab *vocab = llama_model_get_vocab(model);
    struct llama_context_params options = llama_context_default_params();
    options.n_threads = options.n_threads_batch = 1;
    struct llama_context *context = llama_init_from_model(model, options);
    struct llama_sampler *sampler = new_sampler(vocab);
    const bool done = context && sampler && generate(context, vocab, sampler, arguments[2]);
    llama_sampler_free(sampler);
    llama_free(context);
    llama_model_free(model);
    return !done;
}
