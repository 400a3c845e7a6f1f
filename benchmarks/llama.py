"""Times a token through llama.cpp's chain, through our `llama_sampler`, and by the direct call.

LLAMA_CPP_PREFIX=... python -m benchmarks.llama
"""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_float, c_int32, c_size_t, c_uint32, c_void_p
from typing import Any

import numpy as np

import sampler

from . import inputs
from .calls import SEED
from .peers.llama_cpp import PREFIX, construct, driver
from .results import NEAR_FLOOR, columns, describe_machine, number
from .timing import least_microseconds

V, ROWS, HISTORY, TARGET = 128_256, 16, 1024, 10
DEFAULT = {"top_k": 40, "top_p": 0.95, "min_p": 0.05}
DRY = {"dry_multiplier": 0.8, "dry_window": HISTORY}
XTC = {"xtc_probability": 0.5}
CHAINS: dict[str, dict[str, float]] = {
    "temperature alone": {},
    "top-k 40, top-p .95, min-p .05 (the default)": DEFAULT,
    "the default and a penalty": DEFAULT | {"repetition_penalty": 1.1, "penalty_window": 64},
    "the default and DRY": DEFAULT | DRY,
    "the default and XTC": DEFAULT | XTC,
    "the default and top-n-sigma 1": DEFAULT | {"top_n_sigma": 1},
    "the default and typical .9": DEFAULT | {"typical_p": 0.9},
    "DRY alone": DRY,
    "XTC alone": XTC,
    "top-n-sigma 1 alone": {"top_n_sigma": 1},
    "typical .9 alone": {"typical_p": 0.9},
    "min-p .05, DRY and XTC": {"min_p": 0.05} | DRY | XTC,
}
TEMPERATURE = 0.8


class Setting(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double), ("items", c_void_p))


def stock_chain(settings: dict[str, float]) -> c_void_p:
    """In the order of llama.cpp's tools, without the stages that are off."""
    none, seed = c_size_t(0), c_uint32(SEED)
    stages: dict[str, Callable[[Any], tuple[Any, ...]]] = {
        "repetition_penalty": lambda x: ("penalties", 64, c_float(x), c_float(0), c_float(0)),
        "dry_multiplier": lambda x: (
            *("dry", None, HISTORY, c_float(x), c_float(1.75)),
            *(2, HISTORY, None, none),
        ),
        "top_n_sigma": lambda x: ("top_n_sigma", c_float(x)),
        "top_k": lambda x: ("top_k", c_int32(x)),
        "typical_p": lambda x: ("typical", c_float(x), none),
        "top_p": lambda x: ("top_p", c_float(x), none),
        "min_p": lambda x: ("min_p", c_float(x), none),
        "xtc_probability": lambda x: ("xtc", c_float(x), c_float(0.1), none, seed),
        "temperature": lambda x: ("temp", c_float(x)),
    }
    chain = construct("new_chain")
    on = [stage(settings[name]) for name, stage in stages.items() if name in settings]
    for name, *values in (*on, ("dist", seed)):
        driver().llama_sampler_chain_add(chain, construct(f"llama_sampler_init_{name}", *values))
    return chain


def adapter(settings: dict[str, float]) -> c_void_p:
    listed = (Setting * len(settings))(*(Setting(name.encode(), x) for name, x in settings.items()))
    return construct("new_adapter", V, c_uint32(SEED), listed, c_size_t(len(settings)))


def decoder(chosen: c_void_p, logits: Any, is_direct: bool) -> Callable[[], Any]:
    for token in sampler.sample(logits, num_samples=HISTORY // ROWS, seed=SEED).T.ravel().tolist():
        driver().llama_sampler_accept(chosen, token)
    scratch, tokens = np.empty((V, 3), np.float32), np.empty(ROWS, np.int32)
    source, work, drawn = (each.ctypes.data_as(c_void_p) for each in (logits, scratch, tokens))

    def call() -> Any:
        driver().decode(chosen, source, ROWS, V, None if is_direct else work, drawn)
        return tokens

    return call


def measure(settings: dict[str, float]) -> dict[str, float]:
    logits = inputs.logits("stand-in", V, ROWS, "float32")

    def routes(own: dict[str, float]) -> dict[str, Callable[[], Any]]:
        return {
            "stock": decoder(stock_chain(own), logits, False),
            "chained": decoder(adapter(own), logits, False),
            "direct": decoder(adapter(own), logits, True),
        }

    # With no chance left in it, each must give the same tokens.
    certain = settings | {"temperature": 0} | dict.fromkeys(XTC.keys() & settings, 1)
    first, *others = (call().tolist() for call in routes(certain).values())
    assert others == [first, first], settings
    calls = routes(settings | {"temperature": TEMPERATURE}) | {"read": lambda: logits.argmax(-1)}
    times = least_microseconds(calls, 1, rounds=15)
    return {name: time / ROWS for name, time in times.items()}


def main() -> None:
    if not PREFIX:
        raise SystemExit("set LLAMA_CPP_PREFIX to the folder of llama.cpp's include and lib")
    print(", ".join(f"{name} {value}" for name, value in describe_machine().items()))
    table: list[tuple[str, ...]] = [
        ("us a token", "llama.cpp", "llama_sampler", "", "direct", "", "a read", f"{TARGET}x")
    ]
    for name, settings in CHAINS.items():
        stock, chained, direct, read = measure(settings).values()
        ours = [text for x in (chained, direct) for text in (number(x), f"{stock / x:.1f}x")]
        verdict = "holds" if direct <= max(stock / TARGET, NEAR_FLOOR * read) else "MISSES"
        table.append((name, number(stock), *ours, number(read), verdict))
    print(*columns(table), sep="\n")


if __name__ == "__main__":
    main()
