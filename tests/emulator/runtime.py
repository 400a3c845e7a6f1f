"""Drives the emulated machine: its cards, streams, graphs, settings and counters."""

import ctypes
import importlib.util
import os
import threading
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from functools import cache
from types import SimpleNamespace

from .build import MODULE, SANITIZED, build

CARDS = ("H100", "T4", "A100", "RTX 4090", "RTX 5090")  # cuda:0 to cuda:4
ORDERS = {"forward": -1, "reverse": -2}
LEGACY_STREAM, PER_THREAD_STREAM = 1, 2
REMOVED_BARRIER = "EMULATOR_REMOVED_BARRIER"  # a variable such as "select.cuh:92"


class Fault(RuntimeError):
    """Something that is wrong on a GPU, even where a GPU would let it pass."""


def int64_fields(names):
    return [(name, c_int64) for name in names.split()]


class Settings(ctypes.Structure):
    _fields_ = (
        *int64_fields("order find_races device_bytes driver_version largest_launched_cluster"),
        *int64_fields("runs_machine_code cold_code removed_barrier_line"),
        ("removed_barrier_file", ctypes.c_char * 256),
    )


class Counters(ctypes.Structure):
    _fields_ = int64_fields(
        "launches blocks threads cluster_blocks bytes_read bytes_read_16_at_a_time bytes_written "
        "block_barriers cluster_barriers waits copies pinned_buffers mode_changes "
        "allocations events contexts "
        "low_bound high_bound whole_total whole_totals early_draws"
    )


SIGNATURES = {
    "settings": (POINTER(Settings),),
    "counters": (POINTER(Counters),),
    "last_reason": (c_char_p,),
    "current_device": (c_int,),
    "set_current_device": (None, c_int),
    "new_stream": (c_void_p, c_int, c_int),
    "finish": (c_int, c_void_p),
    "order": (c_int, c_void_p, c_void_p),
    "begin_capture": (c_void_p, c_void_p),
    "end_capture": (c_int, c_void_p),
    "launch_graph": (c_int, c_void_p, c_void_p),
    "delete_graph": (None, c_void_p),
    "allocate": (c_void_p, c_int, c_size_t, c_size_t),
    "free": (None, c_void_p, c_void_p),
    "copy_now": (None, c_void_p, c_void_p, c_size_t),
    "queue_copy": (c_int, c_void_p, c_void_p, c_size_t, c_void_p),
    "queue_upload": (c_int, c_void_p, c_char_p, c_size_t, c_void_p),
    "launch_probe": (c_int, c_char_p, c_void_p, c_int, c_int, c_int),
    "load_program": (c_int, c_size_t, c_int, c_int, c_char_p, c_char_p, c_size_t),
    "launch_program": (c_int, c_size_t, c_int, c_int, c_int, c_size_t, c_char_p, c_size_t),
    "take_reports": (c_char_p,),
}


def open_library(path):
    """The extension and the emulator's own functions. A copy of the file is another machine."""
    library = ctypes.CDLL(str(path))
    functions = {name: getattr(library, f"emulator_{name}") for name in SIGNATURES}
    for name, (result, *arguments) in SIGNATURES.items():
        functions[name].restype, functions[name].argtypes = result, arguments
    settings = functions["settings"]().contents
    settings.find_races = not SANITIZED
    if barrier := os.environ.get(REMOVED_BARRIER):
        file, line = barrier.split(":")
        settings.removed_barrier_file, settings.removed_barrier_line = (
            f"/{file}".encode(),
            int(line),
        )
    spec = importlib.util.spec_from_file_location(MODULE, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return SimpleNamespace(module=module, **functions)


@cache
def machine():
    return open_library(build())


def load():
    """A module with the functions of `sampler`, whose GPUs are emulated."""
    return machine().module


def check(error):
    if error:
        raise Fault(machine().last_reason().decode())


def current_device():
    return max(machine().current_device(), 0)


@contextmanager
def on_device(device):
    before = machine().current_device()
    machine().set_current_device(device)
    try:
        yield
    finally:
        machine().set_current_device(before)


def synchronize():
    """Runs all queued work, and raises the first fault that has not yet been reported."""
    check(machine().finish(None))


@contextmanager
def configured(card=None, order=None, **choices):
    """Sets the current card, the order of threads (a name or a seed), `Settings` fields, and the
    launch table's overrides. Work queued inside has run by the end."""
    settings = machine().settings().contents
    before = bytes(settings)
    if order is not None:
        choices["order"] = ORDERS.get(order, order)
    for name in [name for name in choices if hasattr(Settings, name)]:
        setattr(settings, name, choices.pop(name))
    if choices:
        load()._set_launch_override(**choices)
    try:
        with on_device(CARDS.index(card) if card else machine().current_device()):
            yield
            synchronize()
    finally:
        ctypes.memmove(ctypes.byref(settings), before, len(before))
        if choices:
            load()._set_launch_override()


@contextmanager
def counting(other_machine=None):
    """Gives `Counters` that, after the block, tell of what was done and queued inside it."""
    synchronize()
    live, result = (other_machine or machine()).counters().contents, Counters()
    ctypes.memset(ctypes.byref(live), 0, ctypes.sizeof(live))
    yield result
    synchronize()
    ctypes.memmove(ctypes.byref(result), ctypes.byref(live), ctypes.sizeof(live))


class Stream:
    """Like PyTorch's: `with stream:` makes it the current one of its device in this thread."""

    current = threading.local()

    def __init__(self, device=None, blocking=False):
        self.device = current_device() if device is None else device
        self.cuda_stream = machine().new_stream(self.device, blocking)

    @classmethod
    def entered(cls):
        return vars(cls.current).setdefault("streams", [])

    def __enter__(self):
        self.entered().append(self)
        return self

    def __exit__(self, *_):
        self.entered().pop()

    def __cuda_stream__(self):
        return 0, self.cuda_stream

    def synchronize(self):
        finish(self.device, self.cuda_stream)

    def wait_stream(self, other):
        order(self.device, self.cuda_stream, other.cuda_stream)


def current_stream(device):
    own = [stream.cuda_stream for stream in Stream.entered() if stream.device == device]
    return own[-1] if own else LEGACY_STREAM


def finish(device, stream):
    with on_device(device):
        check(machine().finish(stream))


def order(device, later, earlier):
    with on_device(device):
        check(machine().order(later, earlier))


class Graph:
    """`with Graph() as graph:` captures the work queued inside, with `stream` current."""

    def __init__(self, stream=None):
        self.stream = stream or Stream()

    def __enter__(self):
        synchronize()
        self.stream.__enter__()
        self.handle = machine().begin_capture(self.stream.cuda_stream)
        return self

    def __exit__(self, *_):
        self.stream.__exit__()
        check(machine().end_capture(self.handle))

    def replay(self):
        device = self.stream.device
        with on_device(device):
            check(machine().launch_graph(self.handle, current_stream(device)))

    def __del__(self):
        machine().delete_graph(self.handle)
