"""Random arguments in every form, for code that passes a call on and must not change it."""

import random
from types import SimpleNamespace

import numpy as np
from random_calls import RandomCall

from sampler._parameters import SIGNATURES, Trait

ON_CPU = SimpleNamespace(size=lambda usual, _emulated: usual)
SHAPES = [(), (1,), (2,), (3,), (5,), (9,), (0,), (2, 3), (2, 1, 2)]


def random_call(seed):
    call = RandomCall(random.Random(seed), ON_CPU)
    call.length = min(call.length, 3000)
    return call


def random_arguments(function, seed):
    """The logits and the keywords of a call that raises nothing. Some rows are bad."""
    call = random_call(seed)
    shape = call.random.choice(SHAPES)
    logits = call.logits(shape)
    if function in ("softmax", "log_softmax"):
        return logits, call.reals(["temperature", "sink"], shape)
    arguments = {}
    if len(shape) == 1 and len(logits) and call.sometimes(4):
        shape = (call.random.randint(0, 6),)
        arguments["indices"] = call.layout(call.rng.integers(len(logits), size=shape))
    slots, tables = call.slots(shape)
    arguments |= slots | call.filters(tables)
    if call.sometimes():
        arguments |= call.edits(tables, shape)
    if function in ("sample", "step"):
        arguments |= call.seeds(tables, shape) | {"invalid_token": call.integers([-1, 7], shape)}
        if call.sometimes(3):
            del arguments["offset"]
    elif "xtc_probability" in arguments:
        arguments |= call.seeds(tables, shape)
    if "seed" in arguments and call.sometimes(4):
        arguments["first_row"] = 5
    if function == "sample":
        extra = [{}, {}, {"num_samples": 3}, {"emit_dist": True}, call.reals(["uniform"], shape)]
        arguments |= call.random.choice(extra)
    if function == "step":
        arguments |= {"top_n": call.random.choice([0, 4]), "raw": call.sometimes()}
    if function == "logprobs":
        arguments |= {"tokens": call.ids(shape), "top_n": call.random.choice([0, 4])}
        arguments["emit_entropy"] = call.sometimes()
    return logits, arguments


def each_setting(length):
    """For every filter and edit in the library's table, a call in which it changes the result."""
    history = np.arange(40) % 7
    needs = {"history": history, "repetition_penalty": 1.5, "frequency_penalty": 0.1}
    needs |= {"dry_multiplier": 0.01, "dry_base": 1.1}
    ban, xtc = {"history": history, "no_repeat_ngram": 3}, {"xtc_probability": 0.5}
    changes = [
        ({}, {"temperature": 0.5, "top_k": 9, "top_p": 0.5, "min_p": 0.1, "top_n_sigma": 1}),
        ({}, {"typical_p": 0.3, "epsilon_cutoff": 0.01, "softcap": 2, "bias": {3: 2.0}}),
        ({}, {"allowed": np.arange(length) % 2 == 0, "allowed_ids": [1, 3, length - 1]}),
        ({"xtc_threshold": 0.01}, xtc),
        (xtc, {"xtc_threshold": 0.01}),
        ({"top_p": 0.1}, {"min_keep": 30}),
        ({"bias": np.ones(length)}, {"bias_ids": np.arange(length) // 2}),
        ({"history": [], "repetition_penalty": 1.5}, {"history": history}),
        (needs, {"history_length": 3, "prompt_length": 20, "penalty_window": 2}),
        (needs, {"repetition_penalty": 2, "frequency_penalty": 1, "presence_penalty": 1}),
        (needs, {"dry_multiplier": 1, "dry_base": 1.2, "dry_allowed_length": 9}),
        (needs, {"dry_window": 12, "dry_breakers": [2], "no_repeat_ngram": 3}),
        (ban, {"ngram_window": 4, "ngram_exempt": [5]}),
    ]
    calls = {name: (base, value) for base, own in changes for name, value in own.items()}
    of_table = {each.name for each in SIGNATURES["sample"] if Trait.BY_SLOT in each.traits}
    assert of_table - calls.keys() == {"seed"}, "a new setting needs a line above"
    return calls
