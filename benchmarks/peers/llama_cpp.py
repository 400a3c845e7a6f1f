"""llama.cpp's own sampler chain, called from C.

LLAMA_CPP_PREFIX names the folder that holds its `include` and `lib`, as conda-forge installs it.
"""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Sequence
from ctypes import c_float, c_int32, c_size_t, c_uint32, c_void_p
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import sampler

from ..calls import SEED, Arguments, Call
from ..cells import DENSE, Cell, Filters

PREFIX = os.environ.get("LLAMA_CPP_PREFIX")


@cache
def driver() -> ctypes.CDLL:
    sources = [Path(__file__).with_name(name) for name in ("llama_chain.c", "llama_adapter.c")]
    ours = [f"-I{sampler.get_include()}", sampler.get_library()]
    with tempfile.TemporaryDirectory() as folder:
        built = f"{folder}/llama_chain.so"
        compiler = ["cc", "-O3", "-march=native", "-shared", "-fPIC", f"-I{PREFIX}/include"]
        linker = [f"-L{PREFIX}/lib", f"-Wl,-rpath,{PREFIX}/lib", "-lllama"]
        subprocess.run([*compiler, *sources, "-o", built, *ours, *linker], check=True)
        return ctypes.CDLL(built)


def construct(name: str, *values: Any) -> c_void_p:
    function = getattr(driver(), name)
    function.restype = c_void_p
    return c_void_p(function(*values))


def stage(name: str, value: float) -> c_void_p:
    if name == "top_k":
        return construct("llama_sampler_init_top_k", c_int32(int(value)))
    if name == "temperature":
        return construct("llama_sampler_init_temp", c_float(value))
    return construct(f"llama_sampler_init_{name}", c_float(value), c_size_t(1))


@cache
def chain(filters: Filters, function: str) -> c_void_p:
    if filters.temperature == 0 and function == "sample":
        stages = [construct("llama_sampler_init_greedy")]
    else:
        filters = Filters(top_k=1) if filters.temperature == 0 else filters
        stages = [stage(name, value) for name, value in filters.stages()]
        if function != "mask_logits":
            stages.append(construct("llama_sampler_init_dist", c_uint32(SEED)))
    built = construct("new_chain")
    for each in stages:
        driver().llama_sampler_chain_add(built, each)
    return built


def bind(function: str, logits: Any, row_filters: Sequence[Filters]) -> Call:
    """A call like `sampler`'s `function` on 2-D `logits`, with each row's own filters."""
    logits = np.ascontiguousarray(logits, np.float32)  # llama.cpp's logits are always float32
    rows, length = logits.shape
    chains = (c_void_p * rows)(*(chain(filters, function) for filters in row_filters))
    scratch = np.empty((length, 3), np.float32)
    tokens = np.empty(rows, np.int64)
    dense = np.empty_like(logits)
    # Each pointer keeps its array alive.
    source, work, drawn, written = (
        array.ctypes.data_as(c_void_p) for array in (logits, scratch, tokens, dense)
    )
    probs = written if function in ("emit_dist", "masked_probs") else None
    masked = written if function == "mask_logits" else None
    result = {"sample": tokens, "emit_dist": (tokens, dense)}.get(function, dense)
    run_chains = driver().run_chains

    def call() -> Any:
        run_chains(chains, source, rows, length, work, drawn, probs, masked)
        return result

    return call


def prepare(cell: Cell, given: Arguments) -> Call | None:
    if cell.function not in ("sample", *DENSE):
        return None
    return bind(cell.function, given["logits"], cell.row_filters())
