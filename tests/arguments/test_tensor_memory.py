"""PyTorch tensors that have no plain memory of their own, and outputs that autograd tracks."""

import numpy as np
import pytest
import torch
import torch.distributed as dist
from backends import assert_same_bits
from producers import Producer
from test_libraries import ROUTES
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.distributed._functional_collectives import AsyncCollectiveTensor, all_reduce
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Partial, Replicate, Shard, distribute_tensor
from torch.utils.dlpack import to_dlpack

import sampler
from sampler import reference

X = torch.randn(2, 3, 8, generator=torch.Generator().manual_seed(0))
LAST = X[:, -1]
each_route = pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)

# Each gives a float tensor [2, 8] to a call in another place.
READS = {
    "logits": sampler.softmax,
    "bias": lambda x: sampler.masked_probs(LAST, bias=x),
    "draft_probs": lambda x: (
        sampler.verify_draft(X[:, 1:], [[1], [2]], x[:, None], seed=1, invalid_token=0).tokens
    ),
    "rows in a list": lambda x: sampler.softmax([x]),
    "the reference": reference.softmax,
}
each_read = pytest.mark.parametrize("read", READS.values(), ids=READS)


@pytest.fixture(scope="module")
def mesh():
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    yield init_device_mesh("cpu", (1,))
    dist.destroy_process_group()


@each_read
def test_a_collectives_result_is_waited_for(mesh, read):
    pending = all_reduce(X, "sum", mesh)[:, -1]
    assert type(pending) is AsyncCollectiveTensor
    assert_same_bits(read(pending), read(LAST))


def test_a_collectives_result_is_written_in_place(mesh):
    pending = all_reduce(X, "sum", mesh)[:, -1]
    version = pending.elem._version
    assert sampler.softmax(pending, out=pending) is pending
    assert pending.completed
    assert_same_bits(pending.elem, sampler.softmax(LAST))
    assert pending.elem._version > version


@each_read
@pytest.mark.parametrize("placement", [Shard(2), Replicate(), Partial()], ids=str)
def test_a_dtensor_is_read_whole(mesh, read, placement):
    assert_same_bits(read(distribute_tensor(X, mesh, [placement])[:, -1]), read(LAST))


def test_a_dtensor_is_no_out(mesh):
    with pytest.raises(TypeError, match=r"^out .* DTensor has no plain memory"):
        sampler.softmax(LAST, out=distribute_tensor(X.clone(), mesh)[:, -1])


@each_read
def test_functionalize_shows_the_writes_so_far(read):
    results = []

    def program(x):
        last = x[:, -1]
        x.mul_(2)
        results.append(read(last))
        with pytest.raises(TypeError, match=r"^out cannot be written in place"):
            sampler.softmax(LAST, out=last)

    torch.func.functionalize(program)(X.clone())
    assert_same_bits(results[0], read(2 * LAST))


@each_read
def test_a_zero_tensor_holds_zeros(read):
    assert_same_bits(read(torch._efficientzerotensor(X.shape)[:, -1]), read(torch.zeros(2, 8)))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_tokens_are_drawn_under_grad_and_jvp():
    def loss(x):
        tokens = sampler.sample(x[:, -1], temperature=0)
        return x[:, -1].gather(-1, tokens[:, None]).sum()

    assert torch.equal(torch.func.grad(loss)(X)[:, -1].argmax(-1), LAST.argmax(-1))
    assert torch.func.jvp(loss, (X,), (X,))[0] == LAST.amax(-1).sum()


@each_read
def test_a_slice_of_a_vmap_is_refused(read):
    with pytest.raises(TypeError, match="pass the whole batch, outside vmap"):
        torch.vmap(read)(X.transpose(0, 1))


class Wrapper(torch.Tensor):
    """Has a shape but no memory of its own, like a quantised tensor."""

    @classmethod
    def __torch_dispatch__(cls, *_):
        return NotImplemented


def shrunk(size, route=torch.Tensor, view=np.s_[:, -1]):
    tensor = X.clone()[view].as_subclass(route)
    tensor.untyped_storage().resize_(size)
    return tensor


def wrapper():
    return torch.Tensor._make_wrapper_subclass(Wrapper, (2, 8), (24, 1), storage_offset=16)


UNREADABLE = {
    "meta or fake": lambda: FakeTensorMode().from_tensor(X)[:, -1],
    "no values": lambda: X.to("meta")[:, -1],
    "Wrapper has no memory": wrapper,
    "MaskedTensor has no memory": lambda: torch.masked.masked_tensor(LAST, LAST > 0),
    "nested tensor": lambda: torch.nested.nested_tensor(list(LAST)),
    "pad it": lambda: torch.nested.nested_tensor(list(LAST), layout=torch.jagged),
    "to_dense": LAST.to_sparse,
    "to 0 bytes of the 192": lambda: shrunk(0),
    "to 188 bytes of the 192": lambda: shrunk(188),
    "to 96 bytes of the 192": lambda: shrunk(96, view=1),
}


@pytest.mark.filterwarnings("ignore:The PyTorch API of")
@pytest.mark.parametrize("words", UNREADABLE)
def test_a_tensor_without_values_is_refused_in_every_place(words):
    tensor = UNREADABLE[words]()
    for name in ("logits", "temperature", "seed", "bias", "history", "allowed", "indices"):
        for form in (tensor, [tensor]):
            with pytest.raises((TypeError, ValueError), match=f"^{name} cannot be read.*{words}"):
                sampler.sample(**{"logits": LAST, name: form})
    for name in ("out", "out_dist"):
        with pytest.raises((TypeError, ValueError), match=f"^{name} cannot be written in place"):
            sampler.sample(LAST, **{name: tensor})


@each_route
def test_the_storage_is_measured_on_every_route(route):
    assert_same_bits(sampler.softmax(shrunk(192, route)), sampler.softmax(LAST))
    with pytest.raises(ValueError, match="storage was freed or shrunk"):
        sampler.softmax(shrunk(0, route))
    assert sampler.softmax(shrunk(0, route, np.s_[2:])).shape == (0, 3, 8)


@pytest.mark.parametrize(
    "unmapped",
    [
        lambda: to_dlpack(shrunk(0)),
        lambda: to_dlpack(wrapper()),
        lambda: Producer(LAST.numpy(), data=None, byte_offset=64),
        lambda: Producer(LAST.numpy(), data=64),
    ],
)
def test_a_null_pointer_plus_an_offset_is_found_without_its_tensor(unmapped):
    with pytest.raises(ValueError, match=r"^x has no memory"):
        sampler.softmax(unmapped())


def test_a_null_pointer_plus_an_offset_is_found_on_a_gpu(gpu):
    with pytest.raises(ValueError, match=r"^x has no memory"):
        gpu.sampler.softmax(Producer(LAST.numpy(), data=64, device_type=2))


# ---- Autograd ----------------------------------------------------------------------------------

WRITES = {
    "softmax": lambda out: sampler.softmax(LAST, out=out),
    "log_softmax": lambda out: sampler.log_softmax(out, out=out),
    "mask_logits": lambda out: sampler.mask_logits(LAST, out=out),
    "masked_probs": lambda out: sampler.masked_probs(LAST, out=out),
    "sample": lambda out: sampler.sample(LAST, out_dist=out),
}
each_write = pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)


def assert_refused(write, out):
    before = out.detach().clone()
    with pytest.raises(ValueError, match=r"^out.* takes part in autograd"):
        write(out)
    assert torch.equal(out, before)


@each_write
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_a_computed_tensor_and_its_views_are_no_out(write, mode):
    computed = X.clone().requires_grad_() * 2
    whole = computed[:, 0] * 1
    with mode():
        assert_refused(write, whole)
        assert_refused(write, computed[:, -1])


@each_write
def test_a_leaf_is_an_out_only_outside_grad_mode(write):
    leaf, plain = X.clone().requires_grad_(), X.clone()
    assert_refused(write, leaf[:, -1])
    with torch.no_grad():
        write(leaf[:, -1])
    write(plain[:, -1])
    assert torch.equal(leaf, plain)


@each_write
def test_a_dual_is_no_out(write):
    with forward_ad.dual_level():
        assert_refused(write, forward_ad.make_dual(X.clone(), X)[:, -1])


def test_a_failed_allocation_names_its_size():
    rows = torch.zeros(1).expand(2**34, 2**20)
    with pytest.raises(MemoryError, match=f"no memory for a float32 result of {2**56} bytes"):
        sampler.softmax(rows)
