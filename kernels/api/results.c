#include "results.h"

#include "edits.h"
#include "overlap.h"
#include "placement.h"
#include "shapes.h"

static bool is_wanted(const Call *call, int id) {
    if (call->is_set[id]) return true;
    if (id == OUT_DENSE) return call->function != FUNCTION_SAMPLE || option(call, OPTION_EMIT_DIST);
    if (id == OUT_ENTROPY)
        return call->function != FUNCTION_LOGPROBS || option(call, OPTION_EMIT_ENTROPY);
    return id != OUT_SAVED || !is_scoring(call->function);
}

// A distribution to draw from is float32. Other dense results keep 16-bit logits' dtype, if it
// holds their edits. A gradient always does.
static sampler_dtype dense_dtype(const Call *call) {
    const sampler_dtype logits = call->arguments[ARG_LOGITS].dtype;
    const bool may_keep = (IN(MASK_LOGITS) | SOFTMAXES) >> call->function & 1;
    const bool is_16_bit = logits == SAMPLER_FLOAT16 || logits == SAMPLER_BFLOAT16;
    if (call->function == FUNCTION_BACKWARD && is_16_bit) return logits;
    return may_keep && is_16_bit && !edits_change_values(call) ? logits : SAMPLER_FLOAT32;
}

const sampler_parameter *sampler_result_at(sampler_call *call, int index, sampler_array *result) {
    if (!call || !call->is_prepared) return NULL;
    for (const Parameter *const *each = signature_of(call)->results; *each; each++) {
        const Parameter *parameter = *each;
        if (!is_wanted(call, parameter->id) || index-- != 0) continue;
        expected_shape(call, parameter, &call->result_shape);
        *result =
            (sampler_array){.dtype = parameter->made == MADE_DENSE ? dense_dtype(call)
                                                                   : (sampler_dtype)parameter->made,
                            .ndim = call->result_shape.ndim,
                            .shape = call->result_shape.length};
        return &parameter->shown;
    }
    return NULL;
}

// Rounding would change the kept logits, and could make them infinite.
static sampler_status check_out_holds_logits(const Call *call) {
    const sampler_dtype logits = call->arguments[ARG_LOGITS].dtype;
    const sampler_dtype out = call->arguments[OUT_DENSE].dtype;
    if (out == SAMPLER_FLOAT32) return SAMPLER_OK;
    if (edits_change_values(call))
        return wrong_type(
            "out must be float32 with a bias or a penalty, which give float32 logits, got dtype %s",
            sampler_dtype_name(out));
    if (out == logits || element_bytes(logits) == 1) return SAMPLER_OK;
    return wrong_type("out must not be narrower than the logits, which are %s, got dtype %s; "
                      "float32 always serves",
                      sampler_dtype_name(logits), sampler_dtype_name(out));
}

// Tables that are written must be where the work runs, as nothing would copy them back.
static sampler_status check_appending(const Call *call) {
    static const int written[] = {ARG_HISTORY, ARG_HISTORY_LENGTH};
    for (int i = 0; i < 2; i++)
        if (!has_array(call, written[i]) ||
            (call->device != SAMPLER_CPU && !call->arguments[written[i]].is_in_place))
            return wrong_value("history and history_length must be arrays where the work runs");
    return SAMPLER_OK;
}

sampler_status check_results(Call *call) {
    if (call->function == FUNCTION_STEP_AND_APPEND) TRY(check_appending(call));
    for (const Parameter *const *each = signature_of(call)->results; *each; each++) {
        const Parameter *parameter = *each;
        const int id = parameter->id;
        if (!is_wanted(call, id)) continue;
        if (call->is_set[id]) {
            TRY(place_array(call, &call->arguments[id]));
            TRY(fit_shape(call, &call->arguments[id]));
            TRY(check_overlaps(call, &call->arguments[id]));
        } else if (parameter->length != LENGTH_TOP_N || option(call, OPTION_TOP_N) > 0) {
            return wrong_type("%s() needs an array for its result '%s'", signature_of(call)->name,
                              parameter->shown.name);
        }
    }
    return call->function == FUNCTION_MASK_LOGITS ? check_out_holds_logits(call) : SAMPLER_OK;
}
