#include "edits.h"

// A grammar's vocabulary may differ a little from the model's. Integers of any other width are ids
// or a converted boolean mask, and as bits they would allow other tokens.
static sampler_status check_allowed(const Argument *mask, long long tokens) {
    const long long length = last_length(mask);
    if (mask->dtype == SAMPLER_BOOL) {
        if (length == tokens) return SAMPLER_OK;
        return wrong_value("allowed must have one boolean for each of a row's %lld tokens, got "
                           "%lld; where the logits are padded, pad it with False",
                           tokens, length);
    }
    const long long words = (tokens + 31) / 32;
    const bool one_a_token = length == tokens && tokens > words;
    if (length * 64 >= tokens && length <= 2 * words && !one_a_token) return SAMPLER_OK;
    return wrong_value("allowed has %lld integers a row, but a bitmask of %lld tokens has %lld; "
                       "pass a mask as booleans, and token ids as allowed_ids",
                       length, tokens, words);
}

// The range checks judge by value every penalty that the host can read.
static bool is_unread_penalty(const Call *call, const Argument *edit) {
    return edit->is_array && has_trait(id_of(edit), READS_HISTORY) &&
           (edit->is_in_place || (edit->by_slot && call->arguments[ARG_SLOTS].is_in_place));
}

sampler_status check_edits(const Call *call) {
    for (int place = 0; place < call->set_count; place++) {
        const Argument *edit = set_argument(call, place);
        if (!(traits_of(edit) & SAMPLER_EDIT)) continue;
        if (!option(call, OPTION_FROM_LOGITS) && may_act(edit))
            return wrong_value("%s edits logits, so it cannot be used with from_logits=False",
                               name_of(edit));
        if (!call->is_set[ARG_HISTORY] && is_unread_penalty(call, edit))
            return wrong_value("%s needs history, the tokens to penalise, which may be empty",
                               name_of(edit));
    }
    return call->is_set[ARG_ALLOWED]
               ? check_allowed(&call->arguments[ARG_ALLOWED], call->row_length)
               : SAMPLER_OK;
}

bool edits_change_values(const Call *call) {
    for (int place = 0; place < call->set_count; place++) {
        const Argument *edit = set_argument(call, place);
        const OperandId id = id_of(edit);
        const bool is_arithmetic = id == ARG_BIAS || id == ARG_SOFTCAP ||
                                   id == ARG_DRY_MULTIPLIER || has_trait(id, IS_PENALTY);
        if (is_arithmetic && may_act(edit)) return true;
    }
    return false;
}
