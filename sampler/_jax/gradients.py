"""What `jax.grad` gets from every float result, with the kept set held constant.

A logprob and an entropy take the library's fused backward. The rules for the other results are a
few array operations, which XLA fuses with whatever made their cotangent.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from .._operands import Described, Operands, is_off
from .._parameters import PARAMETERS, SIGNATURES, Kind, Trait
from .ffi import run
from .operands import Operand, gathered, varying_as

BACKWARD = "logprobs_backward"
# At this temperature all of a row's tokens are equally likely.
FLATTENING = 2.0**60


def differentiable(function: str, given: Operands, results: Described) -> dict[str, Any]:
    """The results by name."""
    arrays = {name: value for name, value in given.items() if isinstance(value, Operand)}
    constants = {name: value for name, value in given.items() if name not in arrays}
    if not any("float" in dtype for _, _, dtype in results):
        return run(function, constants | jax.lax.stop_gradient(arrays))
    saves = {"out_saved": True} if any(name == "logprob" for name, _, _ in results) else {}

    def forward(primals: dict[str, Any]) -> tuple[Any, Any]:
        arrays = jax.tree.map(lambda primal: primal.value, primals)
        # Only arrays may be handed to the backward, but a dict's keys go with them.
        wanted = {name: None for name in primals if getattr(primals[name], "perturbed", False)}
        found = run(function, constants | arrays | saves)
        saved = found.pop("out_saved", None)
        return found, (arrays, wanted, found | {"saved": saved})

    def backward(residuals: Any, cotangents: dict[str, Any]) -> tuple[dict[str, Any]]:
        arrays, wanted, found = residuals
        grads = {
            name: jnp.asarray(grad, jnp.float32)
            for name, grad in cotangents.items()
            if not isinstance(grad, SymbolicZero) and grad.size
        }
        of = _gradients(function, constants | arrays, found, grads) if grads else {}
        if grads and (missing := sorted(wanted.keys() - of.keys())):
            raise TypeError(
                f"{function}() has no gradient with respect to {' or '.join(missing)}; "
                "pass it through jax.lax.stop_gradient"
            )
        given = {name: of[name].astype(arrays[name].dtype) for name in wanted.keys() & of.keys()}
        return (dict.fromkeys(arrays) | given,)

    call = jax.custom_vjp(lambda arrays: run(function, constants | arrays))
    call.defvjp(forward, backward, symbolic_zeros=True)
    arrays = jax.tree.map(gathered, arrays)
    found: dict[str, Any] = call(varying_as(arrays, arrays))
    return found


def _gradients(
    function: str, given: Operands, found: Operands, grads: Operands
) -> dict[str, Array]:
    """With respect to each argument that has one."""
    if function in ("softmax", "log_softmax"):
        return _of_softmax(function, given, found["out"], grads["out"])
    if "logprob" in found:
        by_row = _of_scores(given, found, grads)
    elif function == "mask_logits":
        by_row = jnp.where(found["out"] == -jnp.inf, 0, grads["out"]) * _slopes(given)
    elif function in ("sample", "masked_probs"):
        ((name, grad),) = grads.items()
        by_row = _of_dist(given, found[name], grad)
    else:
        return {}
    if "indices" in given:
        total = jnp.zeros(given["logits"].shape, jnp.float32)
        by_row = total.at[given["indices"]].add(by_row, mode="drop", wrap_negative_indices=False)
    return {"logits": by_row}


# ---- The rules. Each gives one gradient for each output row --------------------------------------


def _of_scores(given: Operands, found: Operands, grads: Operands) -> Array:
    tokens = found.get("tokens", given.get("tokens"))
    if given.get("raw"):  # a soft cap is part of the model's own scores
        given = {
            name: given[name] for name in given.keys() & {"logits", "indices", "slots", "softcap"}
        }
    if "top_logprobs" in grads:  # the parts are summed before they are rounded
        given = given | {"logits": _floats(given["logits"])}
    fused = {f"grad_{name}": grads[name] for name in grads.keys() & {"logprob", "entropy"}}
    parts = [_backward(given, found["saved"], tokens=tokens, **fused)] if fused else []
    if "top_logprobs" in grads:
        ids = found["top_ids"]
        temperature = _temperature(given, ids)
        grad = jnp.where((ids >= 0) & (temperature < jnp.inf), grads["top_logprobs"], 0)
        shared = _normalisers_part(given, found["saved"], grad.sum(-1))
        add_at = jnp.vectorize(lambda row, i, g: row.at[i].add(g), signature="(v),(n),(n)->(v)")
        own = add_at(jnp.zeros_like(shared), ids, grad / temperature)
        parts.append(shared + jnp.where(own == 0, 0, own * _slopes(given)))
    return sum(parts[1:], parts[0])


def _of_dist(given: Operands, dist: Array, grad: Array) -> Array:
    kept = jnp.where(dist == 0, 0, grad)
    centred = kept - (kept * dist).sum(-1, keepdims=True)
    if given.get("from_logits", True):
        return _unless_unused(grad, dist * centred / _temperature(given, dist) * _slopes(given))
    weights = _floats(given["logits"])[given.get("indices", ...)]
    total = jnp.where(dist == 0, 0, weights).sum(-1, keepdims=True)
    return _unless_unused(grad, jnp.where(dist == 0, 0, centred / total))


def _of_softmax(function: str, given: Operands, result: Array, grad: Array) -> dict[str, Array]:
    x = _floats(given["x"])
    if result.dtype != jnp.float32:  # 16 bits are too few to subtract
        result = run(function, given | {"x": x})["out"]
    if function == "softmax":
        probs, of_logs = result, jnp.where(result == 0, 0, grad * result)
    else:
        probs, of_logs = jnp.exp(result), jnp.where(result == -jnp.inf, 0, grad)
    total, temperature = of_logs.sum(-1, keepdims=True), _temperature(given, x)
    gradients = {"x": _unless_unused(grad, (of_logs - probs * total) / temperature)}
    if isinstance(given.get("sink"), Array):
        # 1 - sum(probs) would lose a small share.
        sink, spread_back = jax.vjp(partial(_by_row, like=x), _floats(given["sink"]))
        share = jax.nn.sigmoid(sink - jax.nn.logsumexp(x / temperature, -1, keepdims=True))
        of_sink = jnp.where(temperature == jnp.inf, 0, -share * total)
        (gradients["sink"],) = spread_back(_unless_unused(grad, of_sink))
    return gradients


# ---- Their parts ---------------------------------------------------------------------------------


def _backward(given: Operands, saved: Operand, **more: Any) -> Array:
    taken = {each.name: given[each.name] for each in SIGNATURES[BACKWARD] if each.name in given}
    gradient: Array = run(BACKWARD, taken | {"saved": saved} | more)["out"]
    return gradient


def _normalisers_part(given: Operands, saved: Operand, grad: Array) -> Array:
    """Of a logprob's gradient, all but its own token's term. That token lies past the columns."""
    beyond = given["logits"].shape[-1]
    return _backward(given, saved, tokens=beyond, first_id=0, grad_logprob=grad)


def _slopes(given: Operands) -> Array | float:
    """Of each edited logit, with respect to the logit.

    Only the library knows its edits. Its gradient for a token is the slope times -p / temperature,
    so on a row that is made flat, that gives the slopes.
    """
    edits = {name: given[name] for name in given if Trait.EDIT in PARAMETERS[name].traits}
    if all(PARAMETERS[name].kind != Kind.REAL or is_off(name, edits[name]) for name in edits):
        return 1.0
    flat = edits | {name: given[name] for name in given.keys() & {"indices", "slots"}}
    flat |= {"logits": _floats(given["logits"]), "temperature": FLATTENING}
    scores = run("logprobs", flat | {"tokens": -1, "top_n": 1, "out_saved": True})
    count = jnp.round(jnp.exp(-scores["top_logprobs"][..., 0]))
    return _normalisers_part(flat, scores["out_saved"], -FLATTENING * jnp.nan_to_num(count))


def _temperature(given: Operands, like: Array) -> Array:
    """To divide by. At temperature 0 the results are constant, so there it is infinite."""
    temperature = _floats(given.get("temperature", 1))
    if "slots" in given and temperature.ndim:
        temperature = temperature.at[given["slots"]].get(mode="clip")
    return _by_row(jnp.where(temperature == 0, jnp.inf, temperature), like)


def _by_row(number: Array, like: Array) -> Array:
    """A number in any shape that the library takes, as one for each row of `like`."""
    column = number if number.ndim == like.ndim else number[..., None]
    return jnp.broadcast_to(column, (*like.shape[:-1], 1))


def _unless_unused(grad: Array, gradient: Array) -> Array:
    """As in the fused backward, a row that nothing depends on gets 0 even if it is bad."""
    return jnp.where((grad != 0).any(-1, keepdims=True), gradient, 0)


def _floats(value: Any) -> Array:
    return jnp.asarray(value, jnp.float32)
