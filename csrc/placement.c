// Where a call runs, and on a GPU how its work is ordered with the streams of its arrays.
#include "call.h"

#include <stdio.h>

// ---- The device --------------------------------------------------------------------------------

enum { ON_CPU = -2, ON_ANY_GPU = -1 }; // as in sampler._arguments

typedef struct {
    char text[24];
} PlaceName;

static PlaceName place_name(bool on_gpu, int device) {
    PlaceName name = {"the host"};
    if (on_gpu) (void)snprintf(name.text, sizeof name.text, "cuda:%d", device);
    return name;
}

static PlaceName place_of(const Array *array) {
    return place_name(array_on_gpu(array), array->device.device_id);
}

// Managed memory serves every GPU.
static bool is_on_device(const Array *array, int device) {
    return array->device.device_type == kDLCUDAManaged || array->device.device_id == device;
}

static bool check_gpu_exists(int device) {
    int count = 0;
    return gpu_succeeded(sampler_gpu_count(&count)) &&
           (device < count ||
            value_error("device must be one of the %d GPUs found, got cuda:%d", count, device));
}

static bool obey_device_argument(Call *call) {
    const Array *logits = &call->arrays[ARG_LOGITS];
    PyObject *argument = call->arguments[OPTION_DEVICE];
    PyObject *index = PyObject_CallFunctionObjArgs(helpers.device_index, argument, NULL);
    if (!index) return false;
    const int device = (int)PyLong_AsLong(index);
    Py_DECREF(index);
    if (array_on_gpu(logits) && device != ON_ANY_GPU &&
        (device == ON_CPU || !is_on_device(logits, device)))
        return value_error("device must be None or %s, where %s is, got '%S'",
                           place_of(logits).text, logits->name, argument);
    call->on_gpu = device != ON_CPU;
    if (device >= 0) call->queue.device = device;
    if (device == ON_ANY_GPU && !array_on_gpu(logits))
        return gpu_succeeded(sampler_gpu_current_device(&call->queue.device));
    return device < 0 || check_gpu_exists(device);
}

// The stream of managed memory may belong to another GPU than the one that works.
static void drop_foreign_stream(const Call *call, Array *array) {
    if (array->device.device_id != call->queue.device) array->has_stream = false;
}

// Work on a stream outside the caller's capture would run once, now, and be missing from the graph.
static bool find_capture(Call *call) {
    const Array *logits = &call->arrays[ARG_LOGITS];
    if (!gpu_succeeded(sampler_gpu_is_capturing(call->queue, &call->capturing))) return false;
    if (call->capturing || !logits->has_stream || logits->stream == call->queue.stream) return true;
    const sampler_queue current = {call->queue.device, logits->stream};
    bool current_is_captured = false;
    return gpu_succeeded(sampler_gpu_is_capturing(current, &current_is_captured)) &&
           (!current_is_captured ||
            value_error("stream must be part of the CUDA graph capture that the current stream is "
                        "in; make it wait for the current stream first"));
}

bool choose_device(Call *call) {
    Array *logits = &call->arrays[ARG_LOGITS];
    call->on_gpu = array_on_gpu(logits);
    if (call->on_gpu) call->queue.device = logits->device.device_id;
    if (is_given(call, OPTION_DEVICE) && !obey_device_argument(call)) return false;
    if (!call->on_gpu)
        return !is_given(call, OPTION_STREAM) ||
               value_error("stream must be None for work on the CPU; %s is on the host, and "
                           "device='cuda' would move the work",
                           logits->name);
    drop_foreign_stream(call, logits);
    if (!is_given(call, OPTION_STREAM) && logits->has_stream) call->queue.stream = logits->stream;
    return find_capture(call);
}

bool check_device(Call *call, int id) {
    Array *array = &call->arrays[id];
    const Array *logits = &call->arrays[ARG_LOGITS];
    const bool on_gpu = array_on_gpu(array);
    drop_foreign_stream(call, array);
    const bool reachable = !on_gpu || (call->on_gpu && is_on_device(array, call->queue.device));
    if (id >= FIRST_OUT && (!reachable || on_gpu != array_on_gpu(logits)))
        return value_error("%s must be on %s, where %s is, got an array on %s", array->name,
                           place_of(logits).text, logits->name, place_of(array).text);
    return reachable ||
           value_error("%s must be on the host%s%s, where the work runs, got an array on %s",
                       array->name, call->on_gpu ? " or on " : "",
                       call->on_gpu ? place_name(true, call->queue.device).text : "",
                       place_of(array).text);
}

// ---- Pinned memory and graphs ------------------------------------------------------------------

// Libraries report pinned memory as plain host memory, so only CUDA can tell.
static bool find_pinned(const Call *call, Array *array) {
    if (array_on_gpu(array) || array->is_copy || is_empty(&array->shape) || !is_aligned(array))
        return true;
    GpuMemory memory;
    if (!gpu_succeeded(sampler_gpu_locate(call->queue.device, array->data, &memory))) return false;
    array->pinned = memory.kind == MEMORY_PINNED || memory.kind == MEMORY_MANAGED;
    if (array->pinned) array->data = memory.address;
    return true;
}

static bool check_capture(const Call *call) {
    for (Ids left = call->has_array; left;) {
        const Array *array = &call->arrays[pop_id(&left)];
        if (!read_in_place(array))
            return value_error("%s must be in device or pinned memory during a CUDA graph capture, "
                               "got pageable host memory",
                               array->name);
    }
    const Operand *temperature = &call->job.operands[ARG_TEMPERATURE];
    const bool greedy = temperature->place == PLACE_SCALAR && temperature->scalar.real == 0.0;
    const int source = is_given(call, ARG_UNIFORM) ? ARG_UNIFORM : ARG_OFFSET;
    if (!draws_tokens(call) || greedy || has_array(call, source)) return true;
    return value_error("%s must be an array in device or pinned memory during a CUDA graph "
                       "capture, or every replay would draw with the same random number",
                       source == ARG_UNIFORM ? "uniform" : "offset");
}

bool prepare_for_gpu(Call *call) {
    if (!call->on_gpu) return true;
    // A call with host logits waits for its results, so it has no use for reading in place.
    for (Ids left = array_on_gpu(&call->arrays[ARG_LOGITS]) ? call->has_array : 0; left;)
        if (!find_pinned(call, &call->arrays[pop_id(&left)])) return false;
    if (call->capturing && !array_on_gpu(&call->arrays[ARG_LOGITS]))
        return value_error("%s must be on a GPU during a CUDA graph capture, got host memory",
                           call->arrays[ARG_LOGITS].name);
    return !call->capturing || check_capture(call);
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

static sampler_status hold_arrays(Call *call, Ids ids) {
    Hold *hold = calloc(1, sizeof(Hold) + (size_t)__builtin_popcountll(ids) * sizeof(Loan));
    if (!hold || sampler_gpu_mark(call->queue, &hold->mark) != SAMPLER_OK) {
        free(hold);
        return sampler_gpu_wait(call->queue);
    }
    while (ids) {
        Loan *loan = &call->arrays[pop_id(&ids)].loan;
        hold->loans[hold->count++] = *loan;
        *loan = (Loan){0};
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
    for (Ids left = call->has_array; left && status == SAMPLER_OK;) {
        const Array *array = &call->arrays[pop_id(&left)];
        if (!array->has_stream || array->stream == ordered) continue;
        ordered = array->stream;
        status = work_goes_first ? sampler_gpu_order((sampler_queue){work.device, ordered}, work.stream)
                                 : sampler_gpu_order(work, ordered);
    }
    return status;
}

bool enter_stream(const Call *call) {
    if (!call->on_gpu) return true;
    if (!call->capturing) release_finished_holds();
    return gpu_succeeded(order_streams(call, false));
}

// An allocator reuses memory in the order of its own stream, so that stream must wait for the work.
// Where it is unknown, the array is held instead. A graph's arrays are its owner's to keep.
bool leave_stream(Call *call) {
    if (!array_on_gpu(&call->arrays[ARG_LOGITS])) return true;
    sampler_status status = order_streams(call, true);
    Ids unordered = 0;
    for (Ids left = call->capturing ? 0 : call->has_array; left;) {
        const int id = pop_id(&left);
        const Array *array = &call->arrays[id];
        if (read_in_place(array) && !array->has_stream) unordered |= ID_BIT(id);
    }
    if (unordered && status == SAMPLER_OK) status = hold_arrays(call, unordered);
    return status == SAMPLER_OK || (!PyErr_Occurred() && gpu_succeeded(status));
}
