"""JAX's arrays over two devices, which only a new process can ask for."""

import pytest

PROGRAM = """
import jax, sampler
from jax.sharding import AxisType, NamedSharding, PartitionSpec as P

jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 2)
logits = jax.random.normal(jax.random.key(0), (4, 300))
keys = jax.random.split(jax.random.key(1), 4)

def loss(logits, keys):
    step = sampler.step(logits, top_p=0.9, seed=keys, bias={7: 1.5}, top_n=1)
    return step.logprob.sum(), step.tokens

run = jax.grad(loss, has_aux=True)
as_lists = lambda results: [each.tolist() for each in results]
expected = as_lists(run(logits, keys))
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("i",), axis_types=(kind,))
    put = lambda array, *spec: jax.device_put(array, NamedSharding(mesh, P(*spec)))
    by_rows = jax.shard_map(run, mesh=mesh, in_specs=P("i"), out_specs=P("i"))
    with jax.set_mesh(mesh):
        print(as_lists(jax.jit(run)(put(logits, None, "i"), put(keys))) == expected)
        print(as_lists(jax.jit(run)(put(logits, "i"), put(keys, "i"))) == expected)
        print(as_lists(jax.jit(by_rows)(put(logits, "i"), put(keys, "i"))) == expected)

# One row for all devices: its gradient is the sum of theirs.
one_row = lambda row, keys: jax.grad(lambda row: loss(row, keys[0])[0])(row)
summed = jax.shard_map(one_row, mesh=mesh, in_specs=(P(), P("i")), out_specs=P())
expected = one_row(logits[0], keys[:1]) + one_row(logits[0], keys[1:])
with jax.set_mesh(mesh):
    print(jax.jit(summed)(put(logits)[0], put(put(keys)[:2], "i")).tolist() == expected.tolist())
"""


@pytest.mark.slow
def test_tokens_and_gradients_under_jit_and_shard_map(python):
    assert python("-c", PROGRAM).split() == ["True"] * 7
