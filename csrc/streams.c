#include "streams.h"

#include "dlpack_input.h"

// The stream of managed memory may belong to another GPU than the one that works.
static bool has_stream(const Call *call, const Array *array) {
    return array->has_stream && array->device.device_id == call->queue.device;
}

bool choose_stream(Call *call) {
    if (!succeeded(sampler_find_device(call->core, &call->queue.device))) return false;
    call->on_gpu = call->queue.device != SAMPLER_CPU;
    if (!call->has_stream && has_stream(call, logits_of(call)))
        call->queue.stream = logits_of(call)->stream;
    return !(call->on_gpu || call->has_stream) ||
           succeeded(sampler_set_stream(call->core, call->queue.stream));
}

bool check_stream_joins_capture(const Call *call, bool is_captured) {
    const Array *logits = logits_of(call);
    if (is_captured || !has_stream(call, logits) || logits->stream == call->queue.stream)
        return true;
    const sampler_queue current = {call->queue.device, logits->stream};
    bool current_is_captured = false;
    return succeeded(sampler_gpu_is_capturing(current, &current_is_captured)) &&
           (!current_is_captured ||
            value_error("stream must be part of the CUDA graph capture that the current stream is "
                        "in; make it wait for the current stream first"));
}

// ---- Memory whose owner cannot be made to wait -------------------------------------------------

// Arrays that queued work still uses, oldest first. The GIL guards the list.
typedef struct Hold {
    struct Hold *next;
    sampler_mark *mark;
    int count;
    Loan loans[];
} Hold;

static Hold *oldest_hold;
static Hold **holds_end = &oldest_hold;

static void release_finished_holds(void) {
    while (oldest_hold && sampler_gpu_retire_mark(oldest_hold->mark)) {
        // Unlinked first, since releasing a loan can run any Python code.
        Hold *hold = oldest_hold;
        oldest_hold = hold->next;
        if (!oldest_hold) holds_end = &oldest_hold;
        for (int i = 0; i < hold->count; i++) release_loan(&hold->loans[i]);
        free(hold);
    }
}

static bool must_hold(const Call *call, const Binding *binding) {
    return !has_stream(call, &binding->array) &&
           sampler_uses_in_place(call->core, binding->parameter->name);
}

static sampler_status hold_arrays(Call *call) {
    size_t count = 0;
    for (int i = 0; i < call->count; i++) count += must_hold(call, &call->bindings[i]);
    if (count == 0) return SAMPLER_OK;
    Hold *hold = calloc(1, sizeof(Hold) + count * sizeof(Loan));
    if (!hold || sampler_gpu_mark(call->queue, &hold->mark) != SAMPLER_OK) {
        free(hold);
        return sampler_gpu_wait(call->queue);
    }
    for (Binding *binding = call->bindings; binding < call->bindings + call->count; binding++) {
        if (!must_hold(call, binding)) continue;
        hold->loans[hold->count++] = binding->array.loan;
        binding->array.loan = (Loan){0};
    }
    *holds_end = hold;
    holds_end = &hold->next;
    return SAMPLER_OK;
}

// ---- Streams -----------------------------------------------------------------------------------

// Orders the call's stream after its arrays' streams, or those after the call's.
static sampler_status order_streams(const Call *call, bool work_goes_first) {
    const sampler_queue work = call->queue;
    void *ordered = work.stream;
    sampler_status status = SAMPLER_OK;
    for (int i = 0; i < call->count && status == SAMPLER_OK; i++) {
        const Array *array = &call->bindings[i].array;
        if (!has_stream(call, array) || array->stream == ordered) continue;
        ordered = array->stream;
        status = work_goes_first
                     ? sampler_gpu_order((sampler_queue){work.device, ordered}, work.stream)
                     : sampler_gpu_order(work, ordered);
    }
    return status;
}

bool enter_stream(Call *call, bool is_captured) {
    if (!call->on_gpu) return true;
    if (!is_captured) release_finished_holds();
    return succeeded(order_streams(call, false));
}

// An allocator reuses memory in the order of its own stream, so that stream must wait for the work.
// Where it is unknown, the array is held instead. A graph's arrays are its owner's to keep.
bool leave_stream(Call *call, bool is_captured) {
    if (!array_on_gpu(logits_of(call))) return true;
    sampler_status status = order_streams(call, true);
    if (status == SAMPLER_OK && !is_captured) status = hold_arrays(call);
    return status == SAMPLER_OK || (!PyErr_Occurred() && succeeded(status));
}
