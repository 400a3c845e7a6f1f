"""Where the plain functions send a call that JAX is tracing. See docs/jax.md."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .. import _core
from .._operands import Operands, by_name, in_plain_forms, is_generator, is_random
from .._parameters import PARAMETERS, SIGNATURES, Kind
from .._results import pack
from .gradients import differentiable
from .operands import Operand, stand_in, traced


def take_call(entry: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    function = entry.__name__
    if function not in SIGNATURES:  # the check below, or the reference's
        raise TypeError(
            "a value that JAX is tracing cannot be read here. It may be an argument of sampler's "
            "own functions, or in a list that is one; for a dict, pass bias and bias_ids as arrays"
        )
    _check_placement(kwargs)
    names = [parameter.name for parameter in SIGNATURES[function]]
    args = list(map(traced, names, args))
    kwargs = {name: traced(name, value) for name, value in kwargs.items()}
    results = _core._check_arguments(
        function,
        *map(stand_in, names, args),
        **{name: stand_in(name, value) for name, value in kwargs.items()},
    )
    given = in_plain_forms(by_name(function, args, kwargs), Operand)
    _check_seed(function, given)
    found = differentiable(function, given, results)  # JAX sorts a dict's keys
    return pack(function, {name: found[name] for name, _, _ in results})


def _check_placement(kwargs: Mapping[str, Any]) -> None:
    for name in (name for name in kwargs if name in PARAMETERS and kwargs[name] is not None):
        refusal = f"{name} must be None in a call that JAX traces"
        if name in ("device", "stream"):
            raise TypeError(f"{refusal}: XLA chooses where the work runs")
        if PARAMETERS[name].kind == Kind.RESULT:
            raise TypeError(f"{refusal}: JAX's arrays are never written, so use the result")


def _check_seed(function: str, given: Operands) -> None:
    """XLA may merge, move or repeat a call, and runs it anew on each device. So it must be pure."""
    advice = "pass a JAX key, such as seed=jax.random.key(0)"
    if is_generator(given.get("seed")):
        raise TypeError(f"seed cannot be a generator in a call that JAX traces; {advice}")
    if is_random(function, given) and "seed" not in given:
        raise TypeError(f"{function}() needs a seed in a call that JAX traces; {advice}")
