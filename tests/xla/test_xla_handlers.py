"""The handlers in C. XLA cannot use an emulated GPU, so frame.c calls the CUDA one in its place."""

import ctypes
import re
import subprocess
from ctypes import c_char_p, c_int, c_int64, c_void_p, py_object
from pathlib import Path

import emulator
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from backends import assert_same_bits
from random_arguments import random_arguments

import sampler
from sampler import _jax
from sampler._jax import ffi
from sampler._jax.operands import from_numpy

HEADER = Path(__file__).parents[2] / "csrc/xla_ffi.h"
DECLARATIONS = re.sub(r"//.*", "", HEADER.read_text())
CONSTANTS = {name: int(n) for name, n in re.findall(r"XLA_FFI_(\w+) = (\d+)", DECLARATIONS)}


def test_our_declarations_match_jaxlibs_header(tmp_path):
    facts = [f"XLA_FFI_{name}" for name in CONSTANTS] + ["sizeof(XLA_FFI_Api_Version)"]
    for body, name in re.findall(r"typedef struct \w* ?{(.*?)} (\w+);", DECLARATIONS, re.DOTALL):
        body = body.replace("XLA_FFI_HEAD", "struct_size; extension_start")
        for declaration in body.split(";")[:-1]:
            if field := re.search(r"\(\*(\w+)\)|\w+$", declaration):  # and not an unused array
                field = field[1] or field[0]
                facts += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    assert len(facts) > 150
    prints = "".join(f'printf("{fact} %d\\n", (int){fact});' for fact in facts)

    def layout(header):
        # jaxlib's header is C++ in the way that it names structs, and C in the way it names fields.
        # Since JAX 0.11 it has another name for one of them.
        text = Path(header).read_text().replace("FFI_InternalExtension", "FFI_Extension_Base")
        names = "".join(f"typedef struct {n} {n};" for n in re.findall(r"\nstruct (\w+) {", text))
        program = f"{names}\n{text}\n#include <stdio.h>\nint main(void) {{ {prints} }}"
        command = ["cc", "-xc", "-", "-o", tmp_path / "layout"]
        subprocess.run(command, input=program, text=True, check=True)
        return subprocess.check_output(tmp_path / "layout", text=True)

    assert layout(HEADER) == layout(f"{jax.ffi.include_dir()}/xla/ffi/api/c_api.h")


@pytest.mark.parametrize(
    ("attributes", "words"),
    [
        ({}, "not those that sampler writes"),
        ({"_function": "nothing"}, "no function is named 'nothing'"),
        ({"_function": "softmax", "x": np.int32([2, 0])}, "not those"),
        ({"_function": "softmax", "x": np.int32([0, 12])}, "not those"),
        ({"_function": "softmax", "temperature": np.float32(1)}, "not those"),
        ({"_function": "softmax", "x": np.int32([0, 0])}, "needs an array for its result"),
        ({"_function": "softmax", "x" * 99: np.int64(0)}, "takes no argument"),
    ],
)
def test_a_wrong_custom_call_is_an_error(attributes, words):
    x = jnp.zeros(4)
    with pytest.raises(Exception, match=f"INVALID_ARGUMENT.*{words}"):
        jax.ffi.ffi_call(ffi.TARGET, x)(x, **attributes).block_until_ready()


# ---- CUDA ---------------------------------------------------------------------------------------


class Value(ctypes.Structure):
    _fields_ = (
        *[("name", c_char_p), ("type", c_int), ("dtype", c_int), ("data", c_void_p)],
        *[("size", c_int64), ("dims", ctypes.POINTER(c_int64))],
    )


def xla_dtype(dtype):
    kinds = {"b": "PRED", "V": "BF16"}
    name = kinds.get(dtype.kind, f"{dtype.kind.upper().replace('I', 'S')}{8 * dtype.itemsize}")
    return CONSTANTS[f"DataType_{name}"]


def buffer_value(tensor):
    dims = (c_int64 * len(tensor.shape))(*tensor.shape)
    return Value(b"", 0, xla_dtype(tensor.dtype), tensor.address, len(dims), dims)


def attribute_value(name, array):
    kind = "STRING" if array.dtype.kind == "S" else "ARRAY" if array.ndim else "SCALAR"
    dtype, size = (0, array.nbytes) if kind == "STRING" else (xla_dtype(array.dtype), array.size)
    return Value(name.encode(), CONSTANTS[f"AttrType_{kind}"], dtype, array.ctypes.data, size)


@pytest.fixture(scope="module")
def call_handler(tmp_path_factory):
    path = tmp_path_factory.mktemp("xla") / "frame.so"
    source = Path(__file__).with_name("frame.c")
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", path], check=True)
    call = ctypes.CDLL(str(path)).call_handler
    call.restype = c_char_p
    call.argtypes = [c_void_p, c_void_p, c_int, c_int, c_int, c_void_p, c_int]
    return call


@pytest.fixture
def on_emulated_gpu(call_handler, monkeypatch):
    """Makes a call as a trace would, with the custom call run at once on an emulated card."""
    pointer_in = ctypes.PYFUNCTYPE(c_void_p, py_object, c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    handler = pointer_in(emulator.load()._xla_handlers()["CUDA"], None)

    def run_on(device, wanted, arrays, attributes):
        stream = emulator.Stream(device)
        blanks = [np.zeros(each.shape, each.dtype) for each in (*arrays, *wanted)]
        tensors = [emulator.to_device(blank, device=device) for blank in blanks]
        attributes = {
            name: np.array(value.encode() if isinstance(value, str) else value)
            for name, value in sorted(attributes.items())
        }
        values = [
            *map(buffer_value, tensors),
            *map(attribute_value, attributes, attributes.values()),
        ]
        counts = len(arrays), len(wanted), len(attributes)
        live = emulator.runtime.machine().counters().contents
        with stream:
            # The arguments are only queued, so work on any other stream would miss them.
            for tensor, array in zip(tensors, arrays, strict=False):
                tensor.assign(array)
            before = live.waits, live.copies
            frame = (Value * len(values))(*values)
            error = call_handler(handler, frame, *counts, stream.cuda_stream, device)
            assert error is None
            assert (live.waits, live.copies) == before
            return [jnp.asarray(tensor.numpy()) for tensor in tensors[len(arrays) :]]

    def call(device, function, logits, **options):
        def ffi_call(_, wanted):
            return lambda *arrays, **attributes: run_on(device, wanted, arrays, attributes)

        def run(function, given, _):
            given = {k: from_numpy(v) if isinstance(v, np.ndarray) else v for k, v in given.items()}
            arrays = {name: each for name, each in given.items() if isinstance(each, ffi.Operand)}
            scalars = {name: given[name] for name in given.keys() - arrays.keys()}
            return ffi._custom_call(function, scalars, arrays)

        with monkeypatch.context() as patches:
            patches.setattr(jax.ffi, "ffi_call", ffi_call)
            patches.setattr(_jax, "differentiable", run)
            return _jax.take_call(getattr(sampler, function), [logits], options)

    return call


@pytest.mark.parametrize("function", ["sample", "step", "logprobs", "mask_logits", "softmax"])
def test_the_cuda_handler_gives_the_cpus_bits(on_emulated_gpu, function):
    for seed in range(300, 305):
        logits, options = random_arguments(function, seed)
        logits = jnp.asarray(logits)
        actual = on_emulated_gpu(seed % len(emulator.CARDS), function, logits, **options)
        expected = getattr(sampler, function)(logits, **options)
        assert_same_bits(tuple(jax.tree.leaves(actual)), tuple(jax.tree.leaves(expected)))


def test_the_cuda_handler_takes_keys_and_gives_bad_tokens(on_emulated_gpu):
    logits = jnp.zeros((3, 500)).at[1, 9].set(jnp.nan)
    keys = jax.random.split(jax.random.key(1), 3)
    expected = sampler.sample(logits, seed=keys, invalid_token=-1)
    assert expected[1] == -1
    assert_same_bits(on_emulated_gpu(1, "sample", logits, seed=keys), expected)
