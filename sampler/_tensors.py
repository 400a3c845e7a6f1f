"""Finds the memory that holds a PyTorch tensor's values, where there is any.

DLPack cannot tell: PyTorch exports a tensor without memory as a null pointer plus the view's
offset, never looks at the storage's size, and drops a lazy negation.
"""

import sys
from typing import Any

from ._handover import Handover


def _is_a(tensor: Any, module: str, name: str) -> bool:
    return isinstance(tensor, getattr(sys.modules.get(module), name, ()))


def _is_collective(tensor: Any) -> bool:
    return _is_a(tensor, "torch.distributed._functional_collectives", "AsyncCollectiveTensor")


def is_dtensor(tensor: Any) -> bool:
    return _is_a(tensor, "torch.distributed.tensor", "DTensor")


def _bytes_reached(tensor: Any) -> int:
    """From the start of the storage to the end of the last element."""
    last: int = tensor.storage_offset()
    if tensor.is_contiguous():
        last += tensor.numel() - 1
    else:
        for length, stride in zip(tensor.shape, tensor.stride(), strict=True):
            last += (length - 1) * stride
    size: int = tensor.element_size()
    return (last + 1) * size


class Tensors:
    """The hooks for PyTorch's tensors. Their errors follow the argument's name."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._plain_dispatch = torch.Tensor.__torch_dispatch__
        self._forward_ad = torch.autograd.forward_ad

    def is_tracked(self, tensor: Any) -> bool:
        """Whether autograd follows what is computed from it."""
        if tensor.requires_grad and self._torch.is_grad_enabled():
            return True
        return self._forward_ad._current_level >= 0 and self._has_tangent(tensor)

    def readable(self, tensor: Any) -> Any:
        """A tensor with the same values in memory of its own: nearly always the tensor itself."""
        if self.is_tracked(tensor):
            raise Handover("sampler._autograd")
        if not self._has_memory(tensor):
            return self.readable(self._unwrapped(tensor))
        return tensor.resolve_neg() if tensor.is_neg() else tensor

    def writable(self, tensor: Any) -> Any:
        """The tensor whose memory is that of `tensor`, and never a copy."""
        self._check_untracked(tensor)
        if self._has_memory(tensor):
            if tensor.is_neg():
                raise TypeError("it is a lazily negated view")
            return tensor
        if _is_collective(tensor):
            return self.writable(tensor.trigger_wait())
        raise TypeError(f"this {type(tensor).__name__} has no plain memory of its own")

    def note_write(self, tensor: Any) -> None:
        """Makes a backward pass fail that had saved the old values."""
        self._torch.autograd.graph.increment_version(tensor)
        if type(tensor) is not self._torch.Tensor and _is_collective(tensor):
            self.note_write(tensor.elem)

    def to_numpy(self, tensor: Any) -> Any:
        """The values on the host."""
        tensor = self.readable(tensor.detach() if self.is_tracked(tensor) else tensor)
        return (tensor.float() if tensor.dtype == self._torch.bfloat16 else tensor).numpy(
            force=True
        )

    def _has_memory(self, tensor: Any) -> bool:
        if tensor.is_nested:
            return False
        try:
            storage = tensor.untyped_storage()
            # Merely asking for a fake tensor's address warns.
            wraps = type(tensor).__torch_dispatch__ is not self._plain_dispatch
            if wraps and storage.device.type == "meta":
                return False
            address = storage.data_ptr()
        except RuntimeError:
            return False
        size = storage.nbytes()
        if size and not address:
            return False
        if size < _bytes_reached(tensor) and tensor.numel():
            raise ValueError(
                f"its storage was freed or shrunk, as FSDP does, to {size} bytes of the "
                f"{_bytes_reached(tensor)} that it needs"
            )
        return True

    def _unwrapped(self, tensor: Any) -> Any:
        """One step towards the values of a tensor that has no memory."""
        torch = self._torch
        functorch = torch._C._functorch
        if _is_collective(tensor):
            return tensor.trigger_wait()
        if is_dtensor(tensor):
            return tensor.full_tensor()
        if torch._is_functional_tensor(tensor):
            torch._sync(tensor)  # applies the writes that were made through other views
            return torch._from_functional_tensor(tensor)
        if functorch.is_gradtrackingtensor(tensor):
            return functorch.get_unwrapped(tensor)
        if functorch.is_batchedtensor(tensor):
            raise TypeError("it is one slice of a vmap; pass the whole batch, outside vmap")
        if tensor.is_nested:
            raise TypeError("it is a nested tensor; pad it, or for ids pass `.unbind()`")
        if tensor.layout != torch.strided:
            raise TypeError(f"its layout is {tensor.layout}; pass `.to_dense()`")
        if tensor.is_meta or _is_a(tensor, "torch._subclasses.fake_tensor", "FakeTensor"):
            raise TypeError(
                "a meta or fake tensor has no values; to trace, use sampler.integrations.torch"
            )
        if tensor._is_zerotensor():
            return torch.zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
        raise TypeError(
            f"this {type(tensor).__name__} has no memory of its own; pass a plain tensor"
        )

    def _has_tangent(self, tensor: Any) -> bool:
        return self._forward_ad.unpack_dual(tensor).tangent is not None

    def _check_untracked(self, tensor: Any) -> None:
        base = tensor if tensor._base is None else tensor._base
        tracked = tensor.requires_grad or base.requires_grad
        # A leaf may be given new values outside grad mode, as optimisers do. Any other tensor would
        # keep the gradient of its old ones.
        if tracked and base.requires_grad and base.is_leaf:
            tracked = self._torch.is_grad_enabled()
        if tracked or self._has_tangent(tensor):
            raise ValueError(
                "it takes part in autograd, which would then give wrong gradients; leave it out, "
                "or pass a tensor that needs none"
            )
