// An engine's step on a GPU: its logits and tokens are there, and a setting is on the host.
#include <sampler.h>

sampler_status step(int device, void *stream, int64_t rows, int64_t length, void *logits,
                    void *top_k, void *tokens) {
    const int64_t shape[] = {rows, length};
    sampler_call *call = sampler_new_call("sample");
    sampler_set_array(
        call, "logits",
        &(sampler_array){logits, SAMPLER_FLOAT32, 2, shape, NULL, SAMPLER_DEVICE, device});
    sampler_set_array(
        call, "out",
        &(sampler_array){tokens, SAMPLER_INT64, 1, shape, NULL, SAMPLER_DEVICE, device});
    sampler_set_array(call, "top_k",
                      &(sampler_array){top_k, SAMPLER_INT64, 1, shape, NULL, SAMPLER_HOST, 0});
    sampler_set_real(call, "top_p", 0.9);
    sampler_set_integer(call, "seed", 7);
    sampler_set_stream(call, stream);
    const sampler_status status = sampler_run(call);
    sampler_free_call(call); // the queued work does not need it
    return status;
}
