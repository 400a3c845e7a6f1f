// Makes calls, and takes their arguments.
#include "call.h"

#include <stdio.h>
#include <stdlib.h>

static sampler_status no_call(void) {
    return fail(SAMPLER_NO_MEMORY, "there was no memory for the call");
}

// Keeps the first failure for sampler_run to report.
static sampler_status remember(Call *call, sampler_status status) {
    if (status != SAMPLER_OK && call->failure == SAMPLER_OK) {
        call->failure = status;
        (void)snprintf(call->failure_text, sizeof call->failure_text, "%s", sampler_error());
    }
    return status;
}

sampler_call *sampler_new_call(const char *function) {
    Call *call = malloc(sizeof *call);
    sampler_reset_call(call, function);
    return call;
}

void sampler_free_call(sampler_call *call) { free(call); }

sampler_status sampler_reset_call(sampler_call *call, const char *function) {
    if (!call) return no_call();
    memset(call, 0, offsetof(Call, set_ids));
    memset(call->is_set, 0, sizeof call->is_set);
    if (find_function(function, &call->function)) return SAMPLER_OK;
    call->function = FUNCTION_SAMPLE;
    return remember(call, SAMPLER_WRONG_VALUE);
}

sampler_status call_failure(const Call *call) {
    if (!call) return no_call();
    return call->failure == SAMPLER_OK ? SAMPLER_OK : fail(call->failure, "%s", call->failure_text);
}

// ---- Arguments ---------------------------------------------------------------------------------

// Adds the argument to those that are set. Its value is the caller's to fill in.
static sampler_status enter(Call *call, const char *name, Argument **argument) {
    TRY(call_failure(call));
    const Parameter *parameter = parameter_named(call->function, name);
    if (!parameter)
        return remember(call, wrong_type("%s() takes no argument '%s'", signature_of(call)->name,
                                         name ? name : ""));
    if (!call->is_set[parameter->id]) call->set_ids[call->set_count++] = (uint8_t)parameter->id;
    call->is_set[parameter->id] = true;
    *argument = &call->arguments[parameter->id];
    (*argument)->parameter = parameter;
    (*argument)->is_array = (*argument)->is_in_place = false;
    call->is_prepared &= is_result(*argument);
    return SAMPLER_OK;
}

static sampler_status wrong_kind(const Argument *argument, const char *got) {
    const sampler_kind kind = argument->parameter->shown.kind;
    const bool needs_array =
        kind == SAMPLER_VECTOR || kind == SAMPLER_RESULT || has_trait(id_of(argument), IS_MAP);
    return wrong_type("%s must %s, got %s", name_of(argument),
                      needs_array ? "be an array" : argument->parameter->shown.rule, got);
}

static bool takes_scalar(const Argument *argument, sampler_kind kind) {
    return argument->parameter->shown.kind == kind && (traits_of(argument) & SAMPLER_FOR_ALL_ROWS);
}

static sampler_status take_real(Argument *argument, double value) {
    argument->scalar.real = value;
    return takes_scalar(argument, SAMPLER_REAL) ? SAMPLER_OK
                                                : wrong_kind(argument, "a real number");
}

static sampler_status take_integer(Argument *argument, int64_t value) {
    const Parameter *parameter = argument->parameter;
    if (takes_scalar(argument, SAMPLER_REAL)) return take_real(argument, (double)value);
    argument->scalar.integer = value;
    if (takes_scalar(argument, SAMPLER_INTEGER)) return SAMPLER_OK;
    if (parameter->shown.kind != SAMPLER_FLAG && parameter->shown.kind != SAMPLER_COUNT)
        return wrong_kind(argument, "an integer");
    if (value >= parameter->least && value <= parameter->most) return SAMPLER_OK;
    return wrong_value("%s must be in [%lld, %lld], got %lld", name_of(argument),
                       (long long)parameter->least, (long long)parameter->most, (long long)value);
}

static sampler_status take_text(Argument *argument, const char *value) {
#define AS_NAME(id, name) name,
    static const char *const orders[] = {ORDERS(AS_NAME)};
    if (argument->parameter->shown.kind != SAMPLER_TEXT) return wrong_kind(argument, "text");
    for (argument->scalar.integer = 0; argument->scalar.integer < ORDER_COUNT;
         argument->scalar.integer++)
        if (strcmp(value, orders[argument->scalar.integer]) == 0) return SAMPLER_OK;
    return wrong_value("%s must %s, got '%s'", name_of(argument), argument->parameter->shown.rule,
                       value);
}

// Returns false for lengths and strides that no memory could hold.
static bool take_layout(Argument *argument, const sampler_array *array) {
    const int64_t element = element_bytes(array->dtype);
    int64_t packed_bytes = element;
    int64_t below = 0;
    int64_t above = element;
    uint64_t offsets = (uintptr_t)array->data;
    argument->ndim = array->ndim;
    argument->is_empty = false;
    for (int axis = array->ndim - 1; axis >= 0; axis--) {
        const int64_t length = array->shape[axis];
        // Any value may stand in a stride that is never taken.
        const int64_t stride = length <= 1      ? 0
                               : array->strides ? array->strides[axis]
                                                : packed_bytes;
        int64_t reach = 0;
        if (length < 0 ||
            __builtin_mul_overflow(packed_bytes, length ? length : 1, &packed_bytes) ||
            __builtin_mul_overflow(stride, length - 1, &reach) ||
            (reach < 0 ? __builtin_sub_overflow(below, reach, &below)
                       : __builtin_add_overflow(above, reach, &above)))
            return false;
        argument->axes[axis] = (Axis){length, stride};
        argument->is_empty |= length == 0;
        offsets |= (uint64_t)stride;
    }
    // It may have rows, but no address for them to be offsets of.
    for (int axis = 0; axis < array->ndim && argument->is_empty; axis++)
        argument->axes[axis].stride = 0;
    argument->is_aligned = offsets % (uint64_t)element == 0;
    argument->first_byte = (uintptr_t)array->data - (uintptr_t)below;
    argument->end_byte = (uintptr_t)array->data + (uintptr_t)above;
    return (below | above) < (int64_t)1 << 60;
}

static sampler_status take_array(Argument *argument, const sampler_array *array) {
    const sampler_parameter *parameter = &argument->parameter->shown;
    const char *name = parameter->name;
    if (!array || !parameter->dtypes) return wrong_kind(argument, array ? "an array" : "NULL");
    const char *dtype = sampler_dtype_name(array->dtype);
    if (!dtype || !(parameter->dtypes >> array->dtype & 1))
        return wrong_type("%s must %s, got dtype %s", name, parameter->rule,
                          dtype ? dtype : "unknown");
    if ((unsigned)array->memory > SAMPLER_MANAGED)
        return wrong_value("%s must be in one of the kinds of sampler_memory, got %d", name,
                           (int)array->memory);
    if (array->ndim < 0 || array->ndim > SAMPLER_MAX_NDIM)
        return wrong_value("%s must have 0 to %d axes, got %d", name, SAMPLER_MAX_NDIM,
                           array->ndim);
    if ((array->ndim > 0 && !array->shape) || !take_layout(argument, array))
        return wrong_value("%s has an impossible shape or strides", name);
    argument->is_array = true;
    argument->data = array->data;
    argument->dtype = array->dtype;
    argument->memory = array->memory;
    argument->device = array->device;
    if (is_on_gpu(argument) && array->device < 0)
        return wrong_value("%s must be on a GPU whose number is at least 0, got %d", name,
                           array->device);
    if (argument->is_empty) return SAMPLER_OK;
    if (!array->data) return wrong_value("%s has no memory: its data pointer is null", name);
    if (is_on_gpu(argument) && !argument->is_aligned)
        return wrong_value("%s is on a GPU, so it must be aligned to its elements' size", name);
    return SAMPLER_OK;
}

sampler_status sampler_set_array(sampler_call *call, const char *name, const sampler_array *array) {
    Argument *argument = NULL;
    TRY(enter(call, name, &argument));
    return remember(call, take_array(argument, array));
}

sampler_status sampler_set_real(sampler_call *call, const char *name, double value) {
    Argument *argument = NULL;
    TRY(enter(call, name, &argument));
    return remember(call, take_real(argument, value));
}

sampler_status sampler_set_integer(sampler_call *call, const char *name, int64_t value) {
    Argument *argument = NULL;
    TRY(enter(call, name, &argument));
    return remember(call, take_integer(argument, value));
}

sampler_status sampler_set_text(sampler_call *call, const char *name, const char *value) {
    Argument *argument = NULL;
    TRY(enter(call, name, &argument));
    return remember(call, take_text(argument, value ? value : ""));
}

sampler_status sampler_unset(sampler_call *call, const char *name) {
    Argument *argument = NULL;
    TRY(enter(call, name, &argument));
    uint8_t *place = memchr(call->set_ids, id_of(argument), (size_t)call->set_count);
    *place = call->set_ids[--call->set_count];
    call->is_set[id_of(argument)] = false;
    return SAMPLER_OK;
}

// ---- What holds for the whole call -------------------------------------------------------------

sampler_status sampler_set_device(sampler_call *call, int device) {
    TRY(call_failure(call));
    call->is_prepared = false;
    call->has_device = true;
    call->chosen_device = device;
    if (device >= SAMPLER_CPU) return SAMPLER_OK;
    return remember(
        call, wrong_value("device must be a GPU's number, SAMPLER_ANY_GPU or SAMPLER_CPU, got %d",
                          device));
}

sampler_status sampler_set_stream(sampler_call *call, void *stream) {
    TRY(call_failure(call));
    call->is_prepared = false;
    call->has_stream = true;
    call->stream = stream;
    return SAMPLER_OK;
}

sampler_status sampler_skip_value_checks(sampler_call *call) {
    TRY(call_failure(call));
    call->skips_value_checks = true;
    return SAMPLER_OK;
}

sampler_status sampler_set_interrupt(sampler_call *call, bool (*should_stop)(void *context),
                                     void *context) {
    TRY(call_failure(call));
    call->should_stop = should_stop;
    call->stop_context = context;
    return SAMPLER_OK;
}
