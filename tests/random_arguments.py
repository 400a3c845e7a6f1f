"""Random arguments in every form, for code that passes a call on and must not change it."""

import random
from types import SimpleNamespace

from random_calls import RandomCall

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
    if function == "sample":
        extra = [{}, {}, {"num_samples": 3}, {"emit_dist": True}, call.reals(["uniform"], shape)]
        arguments |= call.random.choice(extra)
    if function == "step":
        arguments |= {"top_n": call.random.choice([0, 4]), "raw": call.sometimes()}
    if function == "logprobs":
        arguments |= {"tokens": call.ids(shape), "top_n": call.random.choice([0, 4])}
        arguments["emit_entropy"] = call.sometimes()
    return logits, arguments
