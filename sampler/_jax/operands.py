"""A traced call's arguments, in the forms that XLA can take."""

from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from .._libraries import ODD_MULTIPLIER
from .._operands import default_of
from .._parameters import PARAMETERS, Kind, Trait


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Wide:
    """A 64-bit array, which JAX by default would round to 32 bits."""

    words: Array  # uint32 [..., 2], the low one first
    dtype: np.dtype[Any] = field(metadata={"static": True})

    @property
    def shape(self) -> tuple[int, ...]:
        return self.words.shape[:-1]


Operand = Array | Wide


def is_too_wide(dtype: Any) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(dtype) != dtype)


def from_numpy(array: np.ndarray[Any, Any]) -> Operand:
    """With every bit, so that a constant means what it does outside a trace."""
    array = array.astype(array.dtype.newbyteorder("="), order="C")
    if not is_too_wide(array.dtype):
        return jnp.asarray(array)
    return Wide(
        jnp.asarray(array.reshape(-1).view(np.uint32).reshape(*array.shape, 2)), array.dtype
    )


def varying_as(arrays: Any, others: Any) -> Any:
    """Tells `shard_map` that these arrays differ between devices wherever any of the others does.

    JAX does that for its own operations, but not for a custom call.
    """

    def axes_of(array: Array) -> set[Any]:
        return set(jax.typeof(array).manual_axis_type.varying)

    axes = set().union(*map(axes_of, jax.tree.leaves(others)))
    cast: Any = jax.lax.pcast
    return jax.tree.map(lambda a: cast(a, tuple(sorted(axes - axes_of(a))), to="varying"), arrays)


def gathered(array: Array) -> Array:
    """XLA gathers a custom call's arguments. Where types show shardings, JAX must be told so."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    whole: Array = jax.reshard(array, sharding.update(spec=()))  # type: ignore[no-untyped-call]
    return whole


def traced(name: str, value: Any) -> Any:
    """Joins a list that holds JAX's arrays, and turns keys into seeds. Leaves the rest alone."""
    if isinstance(value, list | tuple) and _holds_tracer(value):
        value = jnp.asarray(value)
    return _as_seeds(value) if name == "seed" and isinstance(value, Array) else value


def _holds_tracer(items: Any) -> bool:
    if isinstance(items, list | tuple):
        return any(map(_holds_tracer, items))
    return isinstance(items, jax.core.Tracer)


def _as_seeds(keys: Array) -> Operand:
    """What `_libraries._jax_seeds` computes on the host, in 32-bit arithmetic."""
    if keys.dtype != np.uint32 and not jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):
        return keys
    try:
        words = jax.random.key_data(keys)
    except TypeError:  # its last axis has not the length of a raw key
        return keys
    high, low = words[..., 0], words[..., 1]
    for at in range(2, words.shape[-1], 2):
        factor_high, factor_low = map(np.uint32, divmod(ODD_MULTIPLIER, 2**32))
        high = high * factor_low + low * factor_high + _high_product(low, factor_low)
        low = low * factor_low + words[..., at + 1]
        high += words[..., at] + (low < words[..., at + 1])  # the carry
    return Wide(jnp.stack([low, high], axis=-1), np.dtype(np.uint64))


def _high_product(first: Any, second: Any) -> Any:
    """The top half of the product of two uint32s, from their 16-bit halves."""
    (a, b), (c, d) = divmod(first, 2**16), divmod(second, 2**16)
    middle = a * d + (b * d >> 16)
    return a * c + (middle >> 16) + (b * c + (middle & 0xFFFF) >> 16)


def stand_in(name: str, value: Any) -> Any:
    """For an array whose values are not yet known, one of its shape and dtype that checks accept.

    An edit is shown as being on, as it may be, so that whatever it needs is asked for.
    """
    if not isinstance(value, Operand):
        return value
    parameter = PARAMETERS.get(name)
    if parameter and parameter.kind > Kind.RESULT:
        raise TypeError(f"{name} must be a Python value, and not traced; make it a static argument")
    fill: float = 0
    if parameter and parameter.kind in (Kind.REAL, Kind.INTEGER):
        fill = default_of(name) or 0
        fill += Trait.EDIT in parameter.traits and not name.endswith("_length")
    elif parameter and Trait.PADDED in parameter.traits:
        fill = -1
    if jnp.issubdtype(value.dtype, jax.dtypes.extended):
        raise TypeError(f"{name} must hold numbers, got dtype {value.dtype}")
    if value.dtype.kind == "u":
        fill = max(fill, 0)
    return np.broadcast_to(np.array(fill).astype(value.dtype), value.shape)
