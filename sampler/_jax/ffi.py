"""One call of the library as one custom call of XLA, also under `vmap`. csrc/xla.c takes it."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from .. import _core
from .._operands import Operands, own_axes
from .._parameters import PARAMETERS, SAVED_WORDS, SIGNATURES, Kind, Trait
from .operands import Operand, Wide, from_numpy, is_too_wide, stand_in, varying_as

TARGET = "sampler_call"
# XLA_FFI_DataType
WIDE_DTYPES = {"int64": 5, "uint64": 9, "float64": 12}

Buffer: Any = jax.ShapeDtypeStruct

for _platform, _handler in _core._xla_handlers().items():
    jax.ffi.register_ffi_target(TARGET, _handler, platform=_platform)


def run(function: str, given: Operands) -> dict[str, Any]:
    """The results by name. `given` holds Python's scalars, NumPy's arrays and `Operand`s.

    With `out_saved=True`, that is a result too.
    """
    given = {k: from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in given.items()}
    arrays = {name: value for name, value in given.items() if isinstance(value, Operand)}
    scalars = {name: value for name, value in given.items() if name not in arrays}
    call = jax.custom_batching.custom_vmap(partial(_custom_call, function, scalars))
    call.def_vmap(partial(_batched, function, scalars))
    opaque = jax.custom_jvp(call)
    opaque.defjvp(_refuse_derivative)
    results: dict[str, Any] = opaque(arrays)
    return results


def _refuse_derivative(*_: Any) -> NoReturn:
    """A first derivative never gets here, as `gradients` has its rules."""
    raise TypeError("sampler's functions have no second derivative in JAX")


def _attribute(name: str, scalar: Any) -> Any:
    if PARAMETERS[name].kind == Kind.TEXT:
        return scalar
    if PARAMETERS[name].kind == Kind.REAL:
        return np.float64(scalar)
    # Of the integers that the checks let past 64 bits, a top_k is off, as -1 is.
    fits = Trait.WRAPS in PARAMETERS[name].traits or -(2**63) <= scalar < 2**63
    return np.uint64(scalar % 2**64 if fits else 2**64 - 1).view(np.int64)


def _custom_call(function: str, scalars: Operands, arrays: Mapping[str, Operand]) -> dict[str, Any]:
    scalars = dict(scalars)
    saves = scalars.pop("out_saved", False)
    stand_ins = {name: stand_in(name, array) for name, array in arrays.items()}
    described = _core._check_arguments(function, **scalars, **stand_ins)
    shapes = {name: shape for name, shape, _ in described}
    dtypes = {name: jnp.dtype(dtype) for name, _, dtype in described}
    if saves:
        shapes["out_saved"], dtypes["out_saved"] = (*shapes["logprob"], SAVED_WORDS), np.dtype("i8")
    if function == "sample":  # it can write int32 itself, which spares a GPU a launch
        dtypes["out"] = jax.dtypes.canonicalize_dtype(dtypes["out"])

    wide = {name: array.dtype for name, array in arrays.items() if isinstance(array, Wide)}
    wide |= {name: dtype for name, dtype in dtypes.items() if is_too_wide(dtype)}
    attributes = {name: _attribute(name, scalar) for name, scalar in scalars.items()}
    for place, name in enumerate([*arrays, *shapes]):
        stands_for = WIDE_DTYPES[wide[name].name] if name in wide else 0
        attributes[name] = np.array([place, stands_for], np.int32)
    wanted = [
        Buffer((*shape, 2), np.uint32) if name in wide else Buffer(shape, dtypes[name])
        for name, shape in shapes.items()
    ]
    inputs = jax.tree.leaves(list(arrays.values()))
    call = jax.ffi.ffi_call(TARGET, wanted)
    buffers = varying_as(
        call(*varying_as(inputs, inputs), _function=function, **attributes), inputs
    )
    found: dict[str, Any] = dict(zip(shapes, buffers, strict=True))
    for name in found.keys() & wide.keys():
        # Wide results are integers, which JAX narrows to their low words outside a trace too.
        words = found[name]
        found[name] = Wide(words, wide[name]) if name == "out_saved" else words[..., 0].view("i4")
    return found


# ---- vmap ---------------------------------------------------------------------------------------


def _batched(
    function: str, scalars: Operands, size: int, mapped: list[Any], arrays: Mapping[str, Operand]
) -> tuple[Any, Any]:
    """Each slice gets the results of its own call: from one call where that gives the same."""
    slices = {name: arrays[name] for name in arrays if all(jax.tree.leaves(mapped[0][name]))}
    shared = scalars | {name: arrays[name] for name in arrays if name not in slices}
    shapes = {name: array.shape[name in slices :] for name, array in arrays.items()}
    rows = shapes[SIGNATURES[function][0].name][:-1]

    # With one seed, the rows of a call draw by their numbers. Row 0 draws as with its own seed.
    has_one_seed = "seed" in scalars or shapes.get("seed") == ()
    numbers_matter = has_one_seed and (math.prod(rows) > 1 or scalars.get("first_row"))
    if numbers_matter or shapes.keys() & {"indices", "slots", "draft_tokens"}:
        results = jax.lax.map(lambda each: run(function, shared | each), slices)
    else:
        if "seed" in scalars:
            shared["seed"] = from_numpy(np.array(_attribute("seed", scalars["seed"])))
        given = {name: _for_all_slices(name, value, size, rows) for name, value in shared.items()}
        for name, array in slices.items():
            given[name] = _for_each_slice(name, array, shapes[name], rows)
        results = run(function, given)
    return results, jax.tree.map(lambda _: True, results)


def _broadcast(array: Operand, front: tuple[int, ...]) -> Operand:
    broadcast: Operand = jax.tree.map(lambda a: jnp.broadcast_to(a, front + a.shape), array)
    return broadcast


def _for_all_slices(name: str, value: Any, size: int, rows: tuple[int, ...]) -> Any:
    """An operand that is not mapped, for rows with one more axis in front."""
    traits = PARAMETERS[name].traits
    if not isinstance(value, Operand):
        return value
    if len(value.shape) == own_axes(name) and Trait.FOR_ALL_ROWS in traits:
        return _broadcast(value, (size, *rows)) if name == "seed" else value
    return _broadcast(value, (1 if Trait.BROADCASTS in traits else size,))


def _for_each_slice(
    name: str, array: Operand, shape: tuple[int, ...], rows: tuple[int, ...]
) -> Any:
    """A mapped operand whose slices have `shape`. One that serves all rows gains their axes."""
    if len(shape) > own_axes(name):
        return array
    return jax.tree.map(lambda a: jnp.expand_dims(a, range(1, 1 + len(rows))), array)
