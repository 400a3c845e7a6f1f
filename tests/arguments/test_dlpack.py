"""DLPack on the host: capsules, unknown libraries, broken producers, and our own exporter."""

import ctypes
import gc
import importlib.util
import re
import subprocess
import weakref
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from backends import assert_same_bits
from emulator.tensors import capsule_name, capsule_new, tensor_in
from producers import OldProducer, Producer, Raising, int64s, versioned_capsule, with_exchange_table

import sampler

ROOT = Path(__file__).parents[2]


@pytest.fixture
def logits(rng):
    return rng.normal(size=(3, 20)).astype(np.float32)


FORMS = {
    "legacy capsule": lambda array: array.__dlpack__(),
    "versioned capsule": versioned_capsule,
    "later minor version": lambda array: versioned_capsule(array, minor=99),
    "producer": Producer,
    "old producer": OldProducer,
    "no __dlpack_device__": lambda array: SimpleNamespace(__dlpack__=array.__dlpack__),
    "null strides": lambda array: Producer(array, strides=None),
    "byte offset": lambda array: Producer(array, data=array.ctypes.data - 24, byte_offset=24),
    "pinned": lambda array: Producer(array, device_type=3),
    "table of version 2": lambda array: with_exchange_table(Producer, 2, 0)(array),
    "table of nulls": lambda array: with_exchange_table(Producer, 1, *[0] * 6)(array),
}
each_form = pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)


@each_form
def test_arguments_and_results(logits, form):
    top_k = np.array([1, 5, 0], np.int32)
    results = sampler.sample(form(logits), top_k=form(top_k), seed=1, emit_dist=True)
    assert [type(result) for result in results] == [sampler.DLPackArray] * 2
    assert_same_bits(
        tuple(map(np.from_dlpack, results)),
        sampler.sample(logits, top_k=top_k, seed=1, emit_dist=True),
    )


@each_form
def test_in_place(logits, form):
    expected, given = sampler.softmax(logits), form(logits)
    assert sampler.softmax(given, out=given) is given
    assert_same_bits(logits, expected)


@each_form
@pytest.mark.parametrize("top_p", [1, 2], ids=["accepted", "refused"])
def test_the_tensor_is_given_back(form, top_p):
    array = np.zeros(5, np.float32)
    alive = weakref.ref(array)
    try:
        sampler.sample(form(array), top_p=top_p)
    except ValueError:
        assert top_p == 2
    del array
    assert alive() is None


def test_negative_strides_and_no_rows(logits):
    for view in (logits[::-1, ::-2], logits[:0]):
        assert_same_bits(np.from_dlpack(sampler.softmax(Producer(view))), sampler.softmax(view))
    assert sampler.sample(Producer(logits[:0], data=None)).shape == (0,)


def test_rows_of_empty_vectors_need_no_address(logits):
    history = Producer(np.zeros((3, 0), np.int64), data=None, strides=int64s(-7, 1))
    assert_same_bits(sampler.masked_probs(logits, history=history), sampler.masked_probs(logits))


def test_a_capsule_is_used_up_by_a_call_but_not_by_a_refusal(logits):
    capsule = logits.__dlpack__()
    with pytest.raises(ValueError, match="top_p"):
        sampler.sample(capsule, top_p=2)
    sampler.sample(capsule)
    assert capsule_name(capsule) == b"used_dltensor"
    with pytest.raises(ValueError, match="logits must be a DLPack capsule that has not been used"):
        sampler.sample(capsule)


def test_the_deleter_runs_once_and_may_be_null(logits):
    calls = []
    deleter = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(calls.append)
    for address in (None, ctypes.cast(deleter, ctypes.c_void_p)):
        sampler.sample(versioned_capsule(logits, deleter=address))
    assert len(calls) == 1


def test_a_negative_stride_may_have_been_divided_as_unsigned_as_in_cupy(logits):
    flipped = logits[::-1, ::-1]
    strides = int64s(*(stride % 2**64 // flipped.itemsize for stride in flipped.strides))
    result = sampler.softmax(Producer(flipped, strides=strides))
    assert np.array_equal(np.from_dlpack(result), sampler.softmax(flipped))


BROKEN = [
    (lambda x: versioned_capsule(x, major=2), ValueError, "DLPack version 1, got version 2"),
    (lambda x: capsule_new(x.ctypes.data, b"other", None), ValueError, "named 'other'"),
    (lambda x: capsule_new(x.ctypes.data, None, None), ValueError, "named ''"),
    (lambda x: Producer(x, device_type=10), ValueError, "CPU or a CUDA GPU, got .* type 10"),
    (lambda x: Producer(x, code=5, bits=64), TypeError, "got dtype complex64"),
    (lambda x: Producer(x, code=99), TypeError, "code 99, 32 bits, 1 lanes"),
    (lambda x: Producer(x, lanes=4), TypeError, "code 2, 32 bits, 4 lanes"),
    (lambda x: Producer(x, data=None), ValueError, "data pointer is null"),
    (lambda x: Producer(x, ndim=-1), ValueError, "0 to 64 axes, got -1"),
    (lambda x: Producer(x, ndim=65), ValueError, "0 to 64 axes, got 65"),
    (lambda x: Producer(x, shape=None), ValueError, "impossible shape"),
    (lambda x: Producer(x, shape=int64s(-3, 20)), ValueError, "impossible shape"),
    (lambda x: Producer(x, shape=int64s(2**62, 20)), ValueError, "impossible shape"),
    (lambda x: Producer(x, strides=int64s(2**62, 1)), ValueError, "impossible shape or strides"),
    (lambda x: SimpleNamespace(__dlpack__=lambda **_: x), TypeError, "capsule .* got ndarray"),
    (lambda x: Raising(BufferError("no way")), ValueError, "through DLPack: no way"),
    (lambda x: Raising(TypeError("no way")), TypeError, "through DLPack: no way"),
]


@pytest.mark.parametrize(("broken", "error", "words"), BROKEN, ids=[case[2] for case in BROKEN])
def test_a_broken_producer_is_named(logits, broken, error, words):
    with pytest.raises(error, match=f"^logits .*{words}"):
        sampler.sample(broken(logits))
    with pytest.raises(error, match=f"^bias .*{words}"):
        sampler.sample(logits, bias=broken(logits))


def test_a_producers_exception_is_the_cause_and_interrupts_pass():
    cause = BufferError()
    with pytest.raises(ValueError, match="logits") as raised:
        sampler.sample(Raising(cause))
    assert raised.value.__cause__ is cause
    for error in (KeyboardInterrupt, MemoryError):
        with pytest.raises(error):
            sampler.sample(Raising(error()))


@pytest.mark.parametrize(("flags", "error"), [(1, ValueError), (2, TypeError)])
def test_a_read_only_or_copied_tensor_is_no_out(logits, flags, error):
    sampler.softmax(versioned_capsule(logits, flags=flags))
    with pytest.raises(error, match=r"out must be (writable|an array that is written in place)"):
        sampler.softmax(logits, out=versioned_capsule(logits, flags=flags))


def test_work_on_the_cpu_refuses_arrays_on_a_gpu(logits):
    on_gpu = Producer(np.ones(3, np.int64), device_type=2, device_id=1)
    for name in ("top_k", "out"):
        with pytest.raises(ValueError, match=f"{name} must be on the host.* on cuda:1"):
            sampler.sample(logits, **{name: on_gpu})
    with pytest.raises(ValueError, match="device must be None or cuda:1"):
        sampler.sample(on_gpu, device="cpu")


def test_types_are_not_kept_for_ever(logits):
    kinds = [type("Passing", (Producer,), {}) for _ in range(100)]
    for kind in kinds:
        sampler.sample(kind(logits))
    first = weakref.ref(kinds[0])
    del kinds
    gc.collect()
    assert first() is None


# ---- DLPackArray -------------------------------------------------------------------------------


def test_exports_share_memory_and_outlive_the_array(logits):
    result = sampler.softmax(Producer(logits))
    assert (result.shape, result.dtype, result.__dlpack_device__()) == ((3, 20), "float32", (1, 0))
    first, second = np.from_dlpack(result), np.from_dlpack(OldProducer(result))
    copy = np.from_dlpack(result, copy=True)
    del result
    assert np.shares_memory(first, second)
    assert not np.shares_memory(first, copy)
    assert_same_bits((first, copy), (sampler.softmax(logits),) * 2)


def test_the_exporter_follows_the_protocol(logits):
    result = sampler.softmax(Producer(logits))
    assert capsule_name(result.__dlpack__(max_version=(0, 8))) == b"dltensor"
    capsule = result.__dlpack__(max_version=(2, 0), dl_device=(1, 0), copy=False)
    assert capsule_name(capsule) == b"dltensor_versioned"
    assert tensor_in(capsule).strides[:2] == [20, 1]
    with pytest.raises(BufferError):
        result.__dlpack__(dl_device=(2, 0))
    with pytest.raises(ValueError, match="stream must be None"):
        result.__dlpack__(stream=1)
    with pytest.raises(TypeError):
        sampler.DLPackArray()


def test_our_declarations_match_the_official_header(tmp_path):
    ours = ROOT / "csrc/dlpack.h"
    package = importlib.util.find_spec("tvm_ffi").submodule_search_locations[0]
    official = Path(package, "include/dlpack/dlpack.h")
    text = re.sub(r"//.*", "", ours.read_text())
    facts = re.findall(r"\b(kDL\w+|DLPACK_(?:MAJOR|FLAG)\w+) =", text)
    for body, name in re.findall(r"typedef struct \w* ?{(.*?)} (\w+);", text, re.DOTALL):
        facts.append(f"sizeof({name})")
        for declaration in body.split(";")[:-1]:
            field = re.search(r"\(\*(\w+)\)|\w+$", declaration)
            field = field[1] or field[0]
            facts += [f"offsetof({name}, {field})", f"sizeof((({name} *)0)->{field})"]
    assert len(facts) > 70
    prints = "".join(f'printf("{fact} %d\\n", (int){fact});' for fact in facts)
    program = f"#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {prints} }}"

    def layout(header):
        command = ["cc", "-include", header, "-xc", "-", "-o", tmp_path / "layout"]
        subprocess.run(command, input=program, text=True, check=True)
        return subprocess.check_output(tmp_path / "layout", text=True)

    assert layout(ours) == layout(official)
