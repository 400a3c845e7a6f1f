"""Says what to write in place of a keyword that a function does not take."""

import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

# What other libraries call our arguments.
_OTHER_NAMES = {
    "logits": "x input scores a target_logits",
    "x": "logits input scores a",
    "target_logits": "logits",
    "tokens": "labels target targets token_ids index ids",
    "draft_tokens": "draft draft_ids draft_token_ids",
    "temperature": "temp t tau",
    "top_k": "k",
    "top_p": "p nucleus",
    "top_n_sigma": "top_nsigma nsigma",
    "typical_p": "typical typ_p",
    "min_keep": "min_tokens_to_keep",
    "softcap": "final_logit_softcapping logit_softcapping logits_soft_cap",
    "penalty_window": "repeat_last_n penalty_last_n last_n_tokens_size repetition_penalty_range",
    "dry_window": "dry_penalty_last_n dry_range",
    "dry_breakers": "dry_sequence_breakers",
    "no_repeat_ngram": "no_repeat_ngram_size ngram_size",
    "ngram_window": "window_size",
    "ngram_exempt": "whitelist_token_ids",
    "order": "filter_apply_order",
    "seed": "generator rng key prng_key random_state random_seed",
    "offset": "step position pos philox_offset",
    "num_samples": "n size num_return_sequences n_samples sample_shape",
    "bias": "logit_bias logits_bias sequence_bias",
    "history": "input_ids prev_tokens past_tokens prompt_ids prompt_token_ids output_token_ids",
    "repetition_penalty": "repeat_penalty rep_penalty rep_pen",
    "frequency_penalty": "freq_penalty alpha_frequency",
    "presence_penalty": "alpha_presence",
    "allowed": "mask bitmask token_bitmask vocab_mask where",
    "allowed_ids": "allowed_token_ids allowed_tokens",
    "top_n": "logprobs top_logprobs n_probs num_logprobs n",
    "emit_dist": "return_probs return_dist output_scores",
    "sink": "sinks s_aux",
    "out": "output",
}

# Keywords that are no mere other name: the argument that the advice needs, and the advice.
_ADVICE = {
    keyword: (needs, advice)
    for keywords, needs, advice in [
        ("do_sample greedy argmax", "top_k", "temperature=0 is greedy, and any other samples"),
        ("max_tokens max_new_tokens min_tokens max_length", "", "a call is one step of your loop"),
        ("dim axis", "", "a row is always the last axis, so move yours there"),
        ("dtype out_dtype", "out", "pass an `out` of that dtype"),
        ("inplace in_place", "out", "pass the array to write as `out`"),
        ("probs weights", "from_logits", "pass them first, with from_logits=False"),
        ("replacement replace", "num_samples", "num_samples always draws with replacement"),
        ("ignore_index", "tokens", "the label -100 in `tokens` is ignored"),
        (
            "suppress_tokens banned_tokens bad_words_ids",
            "bias",
            "bias={id: -math.inf} bans a token",
        ),
    ]
    for keyword in keywords.split()
}


def _readings(word: str, ours: Collection[str]) -> list[str]:
    """Our arguments that go by this name, here or elsewhere."""
    elsewhere = [name for name, others in _OTHER_NAMES.items() if word in others.split()]
    return [word, *elsewhere] if word in ours else elsewhere


def _advice(function: str, word: str, signatures: Mapping[str, Sequence[str]]) -> str | None:
    own = signatures[function]
    if word in _ADVICE:
        needs, advice = _ADVICE[word]
        return advice if not needs or needs in own else None
    ours = {name for names in signatures.values() for name in names}
    known = [*sorted(ours), *" ".join(_OTHER_NAMES.values()).split()]
    meant = [
        name
        for near in difflib.get_close_matches(word, known, n=1, cutoff=0.75)
        for name in _readings(near, ours)
    ]
    for name in meant:
        if name in own:
            return f"did you mean '{name}'?"
    if not meant:
        return None
    takers = ", ".join(f"{each}()" for each, names in signatures.items() if meant[0] in names)
    return f"'{meant[0]}' is an argument of {takers}"


def unexpected_keyword(function: str, keyword: str, table: Mapping[str, Sequence[Any]]) -> str:
    """The error's message. `table` is what `_core._parameters` gives."""
    signatures = {each: [name for name, *_ in own] for each, own in table.items()}
    advice = _advice(function, keyword.lower(), signatures)
    advice = advice or f"it takes {', '.join(signatures[function])}"
    return f"{function}() got an unexpected keyword argument '{keyword}'; {advice}"
