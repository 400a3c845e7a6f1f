"""PyTorch and JAX arrays on the host, in and out."""

import ctypes

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from backends import assert_same_bits
from emulator.tensors import EXCHANGE, capsule_pointer
from producers import with_exchange_table

import sampler


@pytest.fixture
def logits(rng):
    return rng.normal(size=(4, 30)).astype(np.float32)


class NoTable(torch.Tensor):
    """As tensors were before PyTorch 2.10."""

    __dlpack_c_exchange_api__ = None


TABLE = capsule_pointer(torch.Tensor.__dlpack_c_exchange_api__, EXCHANGE)
WORDS = list((ctypes.c_uint64 * 7).from_address(TABLE))
ROUTES = {
    "exchange table": torch.Tensor,
    "__dlpack__": NoTable,
    "owning tensors only": with_exchange_table(torch.Tensor, *WORDS[:5], 0, WORDS[6]),
    "behind a newer table": with_exchange_table(torch.Tensor, 2, TABLE),
}


@pytest.fixture(params=ROUTES.values(), ids=ROUTES)
def tensor(request):
    return lambda values, **options: torch.tensor(values, **options).as_subclass(request.param)


def as_numpy(results):
    assert all(type(result) is torch.Tensor for result in results)
    return tuple(result.numpy() for result in results)


def test_torch_in_torch_out(logits, tensor):
    top_k = [1, 5, 0, 7]
    results = sampler.logprobs(tensor(logits), tensor([1, 2, 3, 4]), top_k=tensor(top_k), top_n=3)
    assert type(results) is sampler.Logprobs
    expected = sampler.logprobs(logits, [1, 2, 3, 4], top_k=top_k, top_n=3)
    assert_same_bits(as_numpy(results), expected)


def test_the_last_position_of_a_models_output(rng, tensor):
    values = rng.normal(size=(2, 3, 33)).astype(np.float32)
    last = tensor(values, requires_grad=True)[:, -1, :]
    results = sampler.sample(last, seed=1, emit_dist=True)
    detached = tuple(each.detach() for each in results)
    assert_same_bits(as_numpy(detached), sampler.sample(values[:, -1], seed=1, emit_dist=True))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float32])
def test_dense_results_keep_a_tensors_dtype(logits, tensor, dtype):
    x = tensor(logits).to(dtype)
    assert torch.equal(sampler.mask_logits(x), x)
    assert sampler.mask_logits(x).dtype == dtype
    assert sampler.masked_probs(x).dtype == torch.float32


def test_one_row_and_no_rows(logits, tensor):
    assert torch.equal(sampler.sample(tensor(logits[0]), top_k=1), torch.tensor(logits[0].argmax()))
    assert sampler.sample(tensor(logits[:0])).shape == (0,)


def test_lazy_negation_is_honoured(logits, tensor):
    negated = torch._neg_view(tensor(-logits))
    assert negated.is_neg()
    assert_same_bits(sampler.softmax(negated).numpy(), sampler.softmax(logits))
    temperature = torch.complex(torch.zeros(4), torch.full((4,), -2.0)).conj().imag
    assert_same_bits(
        sampler.softmax(logits, temperature=temperature), sampler.softmax(logits, temperature=2)
    )
    with pytest.raises(TypeError, match=r"out cannot be written in place: .* negated"):
        sampler.softmax(logits, out=negated)


def test_libraries_mix_and_out_comes_back_itself(logits, tensor):
    out = tensor(np.zeros((4, 1), np.int32))
    tokens, dist = sampler.sample(logits, top_k=jnp.ones(4, int), out=out, emit_dist=True)
    assert tokens is out
    assert type(dist) is np.ndarray
    assert out.ravel().tolist() == logits.argmax(-1).tolist()


def test_autograd_learns_that_out_was_overwritten(logits):
    saved = torch.tensor(logits)
    product = saved * torch.ones(1, requires_grad=True)
    sampler.softmax(saved, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        product.sum().backward()


def test_inference_mode(logits):
    with torch.inference_mode():
        x = torch.tensor(logits)
        sampler.softmax(x, out=x)
    assert_same_bits(x.numpy(), sampler.softmax(logits))


@pytest.mark.parametrize(
    "unreadable",
    [
        lambda x: x.to(torch.float8_e4m3fn),
        lambda x: x.to(torch.complex64),
        lambda x: x.bool(),
    ],
)
def test_tensors_without_plain_numbers_are_refused(logits, unreadable):
    x = unreadable(torch.tensor(logits))
    with pytest.raises((TypeError, ValueError), match=r"^logits "):
        sampler.sample(x)


def test_an_expanded_tensor_is_no_out(logits):
    with pytest.raises(ValueError, match="out overlaps itself"):
        sampler.sample(logits, out=torch.zeros(1, dtype=torch.int64).expand(4))


def test_a_torch_generator_and_device(logits):
    def two_calls():
        options = {"seed": torch.Generator().manual_seed(3), "device": torch.device("cpu")}
        return tuple(sampler.sample(logits, num_samples=9, **options) for _ in range(2))

    first, second = two_calls()
    assert (first != second).any()
    assert_same_bits(two_calls(), (first, second))


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16])
@pytest.mark.parametrize("x64", [False, True])
def test_jax_in_jax_out(logits, dtype, x64):
    logits = logits.astype(dtype)
    with jax.enable_x64(x64):
        tokens = sampler.sample(jnp.asarray(logits), seed=jnp.arange(4))
        probs = sampler.softmax(jnp.asarray(logits))
    assert isinstance(tokens, jax.Array)
    assert tokens.dtype == (np.int64 if x64 else np.int32)
    assert tokens.tolist() == sampler.sample(logits, seed=np.arange(4)).tolist()
    assert_same_bits(probs, sampler.softmax(logits))


@pytest.mark.parametrize("x64", [False, True])
def test_jax_gets_its_own_copy_of_a_gpu_result(x64):
    result = np.arange(64)  # stands for one
    with jax.enable_x64(x64):
        copy = sampler._libraries.JaxCopier(jax)
        first = copy(result).block_until_ready()
        copy(np.arange(3)).delete()
        copy(np.arange(3))
    assert first.unsafe_buffer_pointer() != result.ctypes.data
    assert first.tolist() == result.tolist()


def test_jax_arrays_are_never_written(logits):
    x = jnp.asarray(logits)
    with pytest.raises(ValueError, match="out must be writable"):
        sampler.softmax(x, out=x)
