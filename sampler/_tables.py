"""Arrays with an entry for each slot, in the memory of the logits' library and device."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from ._libraries import DLPACK_GPU_DEVICES
from ._lists import Array, as_numpy


class HostMemory:
    """NumPy's, which serves logits of any library on the CPU."""

    is_gpu = False
    xp: Any = np  # of which only what NumPy, PyTorch and CuPy spell alike is used

    def upload(self, array: Array) -> Any:
        return array

    def converted(self, array: Any, dtype: str) -> Any:
        """The values in this memory, with no wait for a GPU."""
        return as_numpy(array, "logits").astype(dtype, copy=False)

    def as_float64(self, array: Any) -> Any:
        return self.converted(array, "float64")

    def as_int64(self, array: Any) -> Any:
        return self.converted(array, "int64")

    def holds(self, array: Any) -> bool:
        """Whether reading the array on the host would wait for the GPU."""
        return False

    def is_capturing(self) -> bool:
        return False

    def as_current(self) -> AbstractContextManager[Any]:
        return nullcontext()


class TorchMemory(HostMemory):
    is_gpu = True

    def __init__(self, device: Any) -> None:
        self.xp, self._device = sys.modules["torch"], device

    def upload(self, array: Array) -> Any:
        # A tensor that is made in inference mode could not be written outside it.
        with self.xp.inference_mode(False):
            return self.xp.from_numpy(array.copy()).to(self._device, non_blocking=True)

    def converted(self, array: Any, dtype: str) -> Any:
        tensor = array.detach() if self.xp.is_tensor(array) else self.upload(np.array(array))
        return tensor.to(self._device, getattr(self.xp, dtype), non_blocking=True)

    def holds(self, array: Any) -> bool:
        return getattr(array, "is_cuda", False)

    def is_capturing(self) -> bool:
        return bool(self.xp.cuda.is_current_stream_capturing())


class CupyMemory(HostMemory):
    is_gpu = True

    def __init__(self, device: Any) -> None:
        self.xp, self._device = sys.modules["cupy"], device

    def upload(self, array: Array) -> Any:
        with self.as_current():
            return self.xp.asarray(array)

    def converted(self, array: Any, dtype: str) -> Any:
        return self.xp.asarray(array, dtype)

    def holds(self, array: Any) -> bool:
        return isinstance(array, self.xp.ndarray)

    def is_capturing(self) -> bool:
        stream = self.xp.cuda.get_current_stream(self._device.id)
        return bool(stream.ptr and stream.is_capturing())

    def as_current(self) -> Any:
        return self.xp.cuda.Device(self._device.id)


def memory_like(like: Any) -> HostMemory:
    if like is None or isinstance(like, np.ndarray):
        return HostMemory()
    if not hasattr(like, "__dlpack_device__"):
        raise TypeError(f"like must be an array, such as the logits, got {type(like).__name__}")
    if like.__dlpack_device__()[0] not in DLPACK_GPU_DEVICES:
        return HostMemory()
    for module, name, memory in (("torch", "Tensor", TorchMemory), ("cupy", "ndarray", CupyMemory)):
        if issubclass(type(like), getattr(sys.modules.get(module), name, ())):
            return memory(like.device)
    raise TypeError(f"on a GPU, like must be PyTorch's or CuPy's, got {type(like).__name__}")


def _corner(shape: tuple[int, ...]) -> tuple[slice, ...]:
    return tuple(map(slice, shape))


class Tables(dict[str, Any]):
    """By name. An entry that a request does not set holds the table's fill."""

    def __init__(self, memory: HostMemory, count: int) -> None:
        self.memory = memory
        #: A CUDA graph holds the tables' addresses, so that none may move.
        self.are_captured = False
        self._fills: dict[str, np.generic] = {}
        self._written: list[set[str]] = [set() for _ in range(count)]

    def declare(self, name: str, fill: np.generic, shape: tuple[int, ...] = ()) -> None:
        self._fills[name] = fill
        self[name] = self.memory.upload(np.full((len(self._written), *shape), fill))

    def write(self, slot: int, entries: dict[str, Any]) -> None:
        """Replaces all of a slot's entries, or raises with none changed."""
        with self.memory.as_current():
            for name, entry in entries.items():
                self._make_room(name, np.shape(entry))
            for name in self._written[slot] | entries.keys():
                padded = np.full(tuple(self[name].shape[1:]), self._fills[name])
                if name in entries:
                    padded[_corner(np.shape(entries[name]))] = entries[name]
                self[name][slot] = self.memory.upload(padded)
        self._written[slot] = set(entries)

    def _make_room(self, name: str, shape: tuple[int, ...]) -> None:
        old = self[name]
        room = tuple(old.shape[1:])
        needed = tuple(map(max, room, shape))
        if needed == room:
            return
        if self.are_captured:
            raise ValueError(
                f"{name} needs room for {shape} a request, but a CUDA graph was captured with "
                f"room for {room}; add and remove the largest request before capturing"
            )
        self.declare(name, self._fills[name], needed)
        self[name][_corner(tuple(old.shape))] = old
