"""`python -m sampler check`, and the one command that proves a real GPU."""

import subprocess
import sys
from unittest import mock

import emulator
import prove_gpu
import pytest
from prove_gpu import Step

import sampler
from sampler import __main__, _check


def calls_of_one_shape():
    return len(_check.logit_dtypes()) * len([*_check.example_calls(1, 20, "float32")])


@pytest.mark.skipif(emulator.SANITIZED, reason="slow, and other tests run the same kernels")
@pytest.mark.slow
def test_the_rehearsal_passes_every_step(tmp_path):
    command = [sys.executable, prove_gpu.__file__, "--rehearse", "--output", tmp_path]
    status = subprocess.run(command, check=False).returncode
    report = (tmp_path / "report.md").read_text()
    assert status == 0, report
    assert report.count("| passed |") == len(prove_gpu.plan(False, tmp_path))
    calls = calls_of_one_shape() * len(_check.SHAPES)
    assert f"{calls} of {calls} calls gave the CPU's bits" in report


def test_the_real_proof_starts_with_a_smoke_test_and_fits_in_eight_minutes(tmp_path):
    steps = prove_gpu.plan(False, tmp_path)
    assert (steps[0].name, steps[0].seconds) == ("smoke test", 30)
    assert sum(step.seconds for step in steps) < 8 * 60


def test_the_proof_goes_on_past_a_crash_a_hang_and_a_missing_tool(tmp_path):
    def python(code):
        return [sys.executable, "-c", code]

    steps = [
        Step("crash", 60, python("raise SystemExit('broken')")),
        Step("hang", 0.2, python("import time; time.sleep(600)")),
        Step("absent", 60, [tmp_path / "no-such-tool"]),
        Step("last", 60, python("import os; print(os.environ['XLA_PYTHON_CLIENT_PREALLOCATE'])")),
    ]
    assert not prove_gpu.prove(steps, "Title", tmp_path / "report.md")
    report = (tmp_path / "report.md").read_text()
    for line in ["crash | failed", "hang | timed out", "absent | not installed", "last | passed"]:
        assert line in report
    assert "\nbroken\n" in report
    assert "\nfalse\n" in report


def test_check_reports_a_gpu_that_gives_other_bits(capsys):
    def softmax(x, *, device, **settings):
        return emulator.load().softmax(x, device=device, **settings) * (2 if device else 1)

    names = {call.function for call in _check.example_calls(1, 20, "float32")}
    functions = {name: getattr(emulator.load(), name) for name in names}
    with (
        mock.patch.multiple(sampler, **functions | {"softmax": softmax}),
        mock.patch.object(_check, "SHAPES", [(1, 20)]),
        mock.patch.object(sys, "argv", ["sampler", "check", "cuda:0"]),
        pytest.raises(SystemExit, match="other bits"),
    ):
        __main__.main()
    output = capsys.readouterr().out
    assert "softmax with a sink differs on float32[1, 20]" in output
    calls = calls_of_one_shape()
    assert f"{calls - len(_check.logit_dtypes())} of {calls} calls" in output


@pytest.mark.skipif(bool(sampler.info()["gpus"]), reason="there is a GPU")
def test_check_fails_with_the_reason_where_there_is_no_gpu():
    with (
        mock.patch.object(sys, "argv", ["sampler", "check"]),
        pytest.raises(SystemExit, match=r"check failed: .*(driver|no CUDA)"),
    ):
        __main__.main()
