#include "placement.h"

#include "../gpu.h"

#include <stdio.h>

typedef struct {
    char text[24];
} PlaceName;

static PlaceName place_name(int device) {
    PlaceName name = {"the host"};
    if (device >= 0) (void)snprintf(name.text, sizeof name.text, "cuda:%d", device);
    return name;
}

static int device_of(const Argument *array) {
    return is_on_gpu(array) ? array->device : SAMPLER_CPU;
}

// Managed memory serves every GPU.
static bool is_on_device(const Argument *array, int device) {
    return device >= 0 && (array->memory == SAMPLER_MANAGED || device_of(array) == device);
}

static sampler_status check_gpu_exists(int device) {
    int count = 0;
    TRY(sampler_gpu_count(&count));
    if (device < count) return SAMPLER_OK;
    return wrong_value("device must be one of the %d GPUs found, got cuda:%d", count, device);
}

static sampler_status find_device(const Call *call, int *device) {
    const Argument *logits = &call->arguments[ARG_LOGITS];
    const int chosen = call->chosen_device;
    *device = device_of(logits);
    if (!call->has_device || (chosen == SAMPLER_ANY_GPU && is_on_gpu(logits))) return SAMPLER_OK;
    if (is_on_gpu(logits) && !is_on_device(logits, chosen))
        return wrong_value("device must be None or %s, where %s is, got '%s'",
                           place_name(logits->device).text, name_of(logits),
                           chosen == SAMPLER_CPU ? "cpu" : place_name(chosen).text);
    if (chosen == SAMPLER_ANY_GPU) return gpu_current_device(device);
    *device = chosen;
    return chosen == SAMPLER_CPU ? SAMPLER_OK : check_gpu_exists(chosen);
}

sampler_status sampler_find_device(sampler_call *call, int *device) {
    TRY(call_failure(call));
    return call->is_set[ARG_LOGITS] ? find_device(call, device)
                                    : wrong_type("a call has no device before its logits are set");
}

sampler_status place_call(Call *call) {
    const Argument *logits = &call->arguments[ARG_LOGITS];
    TRY(find_device(call, &call->device));
    call->is_captured = false;
    if (call->device != SAMPLER_CPU)
        return sampler_gpu_is_capturing((sampler_queue){call->device, call->stream},
                                        &call->is_captured);
    if (!call->has_stream) return SAMPLER_OK;
    return wrong_value("stream must be None for work on the CPU; %s is on the host, and "
                       "device='cuda' would move the work",
                       name_of(logits));
}

sampler_status place_array(const Call *call, Argument *array) {
    const Argument *logits = &call->arguments[ARG_LOGITS];
    const bool reachable = !is_on_gpu(array) || is_on_device(array, call->device);
    if (is_result(array) && (!reachable || is_on_gpu(array) != is_on_gpu(logits)))
        return wrong_value("%s must be on %s, where %s is, got an array on %s", name_of(array),
                           place_name(device_of(logits)).text, name_of(logits),
                           place_name(device_of(array)).text);
    if (!reachable)
        return wrong_value("%s must be on the host%s%s, where the work runs, got an array on %s",
                           name_of(array), call->device >= 0 ? " or on " : "",
                           call->device >= 0 ? place_name(call->device).text : "",
                           place_name(array->device).text);

    array->is_in_place = is_on_gpu(array);
    array->gpu_address = array->data;
    // A call with host logits waits for its results, so it has no use for pinned memory.
    if (array->memory != SAMPLER_HOST || !is_on_gpu(logits) || array->is_empty ||
        !array->is_aligned)
        return SAMPLER_OK;
    sampler_memory memory = SAMPLER_PAGEABLE;
    TRY(sampler_gpu_locate(call->device, array->data, &memory, (void **)&array->gpu_address));
    array->is_in_place = memory == SAMPLER_HOST || memory == SAMPLER_MANAGED;
    if (memory == SAMPLER_DEVICE)
        return wrong_value("%s is said to be on the host, but is in a GPU's memory",
                           name_of(array));
    return SAMPLER_OK;
}

sampler_status check_capture(const Call *call) {
    const Argument *logits = &call->arguments[ARG_LOGITS];
    if (!is_on_gpu(logits))
        return wrong_value("%s must be on a GPU during a CUDA graph capture, got host memory",
                           name_of(logits));
    for (int place = 0; place < call->set_count; place++) {
        const Argument *array = set_argument(call, place);
        if (array->is_array && !is_result(array) && !array->is_in_place)
            return wrong_value("%s must be in device or pinned memory during a CUDA graph capture, "
                               "got pageable host memory",
                               name_of(array));
    }
    const Argument *temperature = &call->arguments[ARG_TEMPERATURE];
    const bool greedy =
        call->is_set[ARG_TEMPERATURE] && !temperature->is_array && temperature->scalar.real == 0.0;
    const bool tosses =
        may_toss_coin(call) && (!greedy || option(call, OPTION_ORDER) == ORDER_LLAMA_CPP);
    const bool fixes_uniform =
        !greedy && call->is_set[ARG_UNIFORM] && !has_array(call, ARG_UNIFORM);
    const bool fixes_offset = (tosses || (!greedy && uses_seed(call))) &&
                              !has_array(call, ARG_OFFSET) && !takes_fingerprint(call);
    if (!fixes_uniform && !fixes_offset) return SAMPLER_OK;
    return wrong_value("%s must be an array in device or pinned memory during a CUDA graph "
                       "capture, or every replay would draw with the same random number",
                       fixes_uniform ? "uniform" : "offset");
}

bool sampler_is_captured(const sampler_call *call) {
    return call && call->is_prepared && call->is_captured;
}

bool sampler_uses_in_place(const sampler_call *call, const char *name) {
    const Parameter *parameter = call ? parameter_named(call->function, name) : NULL;
    return parameter && call->is_set[parameter->id] && call->arguments[parameter->id].is_in_place;
}
