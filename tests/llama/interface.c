// Holds sampler_llama.h to what llama.cpp asks of any sampler. Needs no model.
#include <sampler_llama.h>
#include <stdio.h>

#define CHECK(condition)                                                                           \
    if (!(condition)) {                                                                            \
        printf("line %d: %s\n", __LINE__, #condition);                                             \
        exit(1);                                                                                   \
    }

enum { V = 8 };
static const float LOGITS[V] = {0, 1, 2, 3, 4, 3.5F, 2.5F, -1};

static struct llama_sampler *with(uint32_t seed, const char *name, double value,
                                  const void *items) {
    const sampler_llama_setting setting = {name, value, items};
    return sampler_llama_init(V, seed, &setting, 1);
}

static uint64_t text_of(struct llama_sampler *sampler) {
    uint64_t text = 0;
    for (int i = 0; i < 21; i++) text = text * V + sampler_llama_sample_logits(sampler, LOGITS);
    return text;
}

static llama_token_data_array all_of(llama_token_data *data) {
    for (llama_token id = 0; id < V; id++) data[id] = (llama_token_data){id, LOGITS[id], 0};
    return (llama_token_data_array){data, V, -1, false};
}

static void bad_settings_are_named(void) {
    const llama_logit_bias beyond = {V, 1};
    CHECK(!with(1, "top_p", 1.5, NULL) && strstr(sampler_error(), "top_p"));
    CHECK(!with(1, "top_k", 1.5, NULL) && strstr(sampler_error(), "top_k"));
    CHECK(!with(1, "temp", 1, NULL) && strstr(sampler_error(), "temp"));
    CHECK(!with(1, "top_n", -1, NULL) && strstr(sampler_error(), "top_n"));
    CHECK(!with(1, "bias", 1, &beyond) && strstr(sampler_error(), "bias"));
    CHECK(!with(1, "bias", -1, &beyond) && strstr(sampler_error(), "bias"));
    CHECK(!sampler_llama_init(0, 1, NULL, 0) && strstr(sampler_error(), "logits"));
}

static void clones_and_resets_repeat_the_text(void) {
    struct llama_sampler *sampler = with(5, "frequency_penalty", 0.3, NULL);
    const uint64_t first = text_of(sampler);
    for (int i = 0; i < 1000; i++) llama_sampler_accept(sampler, i % V);
    struct llama_sampler *clone = llama_sampler_clone(sampler);
    const uint64_t second = text_of(sampler);
    llama_sampler_free(sampler);
    CHECK(second != first && text_of(clone) == second);
    llama_sampler_reset(clone);
    CHECK(text_of(clone) == first);
    llama_sampler_free(clone);

    sampler = with(LLAMA_DEFAULT_SEED, "temperature", 9, NULL);
    clone = llama_sampler_clone(sampler);
    CHECK(text_of(sampler) != text_of(clone));
    llama_sampler_free(sampler);
    llama_sampler_free(clone);
}

static void it_follows_a_sampler_that_sorts_and_drops(void) {
    const llama_logit_bias bias[] = {{7, 200}, {3, 100}};
    struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
    llama_sampler_chain_add(chain, llama_sampler_init_top_k(3));
    llama_sampler_chain_add(chain, with(1, "bias", 2, bias));
    llama_token_data data[V];
    llama_token_data_array kept = all_of(data);
    llama_sampler_apply(chain, &kept);
    CHECK(kept.size == 3 && kept.selected == 2 && data[2].id == 3);
    llama_sampler_free(chain);
}

static void any_two_candidates_may_change_places(void) {
    struct llama_sampler *sampler = with(1, "temperature", 0, NULL);
    for (int place = 0; place < V; place++) {
        llama_token_data data[V];
        llama_token_data_array kept = all_of(data);
        const llama_token_data best = data[4];
        data[4] = data[place];
        data[place] = best;
        llama_sampler_apply(sampler, &kept);
        CHECK(kept.selected == place);
    }
    llama_sampler_free(sampler);
}

static void the_drawn_token_is_always_listed(void) {
    struct llama_sampler *sampler = with(1, "top_n", 2, NULL);
    int beyond = 0;
    for (int i = 0; i < 50; i++) {
        llama_token_data data[V];
        llama_token_data_array kept = all_of(data);
        llama_sampler_apply(sampler, &kept);
        CHECK(data[0].id == 4 && data[1].id == 5 && kept.size == 2U + (kept.selected == 2));
        const llama_token_data drawn = data[kept.selected];
        CHECK(fabsf(drawn.p / data[0].p - expf(LOGITS[drawn.id] - LOGITS[4])) < 1e-5F);
        beyond += kept.selected == 2;
    }
    CHECK(beyond > 0);
    llama_sampler_free(sampler);
}

static void a_bad_row_selects_nothing(void) {
    struct llama_sampler *sampler = with(1, "top_n", 1e9, NULL);
    const float spoiled[V] = {NAN};
    CHECK(sampler_llama_sample_logits(sampler, spoiled) == LLAMA_TOKEN_NULL);
    llama_token_data_array none = {NULL, 0, 0, false};
    llama_sampler_apply(sampler, &none);
    CHECK(none.selected == -1 && sampler_llama_sample_logits(sampler, LOGITS) >= 0);
    llama_sampler_free(sampler);
}

int main(void) {
    bad_settings_are_named();
    clones_and_resets_repeat_the_text();
    it_follows_a_sampler_that_sorts_and_drops();
    any_two_candidates_may_change_places();
    the_drawn_token_is_always_listed();
    a_bad_row_selects_nothing();
    return 0;
}
