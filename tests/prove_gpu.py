"""Runs the GPU tests, compute-sanitizer and the GPU benchmark, and writes one report.

It needs no network and ends within eight minutes. Each step has its own process, because a CUDA
error is sticky, and its own time limit. A step that fails does not stop the others.
"""

import argparse
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from nvidia_tools import nvidia_tool

TESTS = Path(__file__).resolve().parent
ROOT = TESTS.parent
OWN_PROCESS = {
    "launch shapes": "gpu/test_launch_shapes.py",
    "streams and graphs": "gpu/test_gpu_binding.py",
}
ENVIRONMENT = {
    "PYTHONUNBUFFERED": "1",  # a step that is stopped has still said how far it got
    "PYTHONSAFEPATH": "1",  # an installed `sampler` wins over its source
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "HF_HUB_OFFLINE": "1",
}
REHEARSAL_SLOWDOWN = 20


class Step(NamedTuple):
    name: str
    seconds: float
    command: list


class Outcome(NamedTuple):
    step: Step
    verdict: str
    seconds: float
    output: str


def plan(rehearse, folder):
    """A rehearsal runs the programs on the emulator, and collects the tests, which the suite runs
    there anyway."""
    python = [sys.executable, *(["-m", "emulator"] if rehearse else [])]
    backend = "emulated" if rehearse else "cuda"
    pytest = [sys.executable, "-m", "pytest", "-q", "--tb=short", "--maxfail=20", "--slow"]
    pytest += [f"--backends={backend}", "-k", backend, *(["--collect-only", "-q"] * rehearse)]
    left_out = [
        *OWN_PROCESS.values(),
        "integrations/test_peers.py",
    ]  # that one downloads a tokenizer
    others = [TESTS, *(f"--ignore={TESTS / file}" for file in left_out)]

    def sanitized(tool):
        # Asking a card for a cluster size that it lacks is an API error, and expected.
        wrapper = [nvidia_tool("compute-sanitizer"), f"--tool={tool}", "--error-exitcode=1"]
        wrapper += ["--report-api-errors=no", "--print-limit=20"]
        return Step(
            tool, 30, [*([] if rehearse else wrapper), *python, TESTS / "sanitizer_workload.py"]
        )

    benchmark = [
        sys.executable,
        "-m",
        "benchmarks",
        "gpu",
        "--minutes=2",
        "--json",
        folder / "gpu.json",
    ]
    return [
        Step("smoke test", 30, [*python, "-m", "sampler", "check", "cuda:0"]),
        *(Step(name, 40, [*pytest, TESTS / file]) for name, file in OWN_PROCESS.items()),
        Step("functions", 120, [*pytest, "-n", "auto", "--maxprocesses=6", *others]),
        *map(sanitized, ["memcheck", "racecheck", "synccheck"]),
        Step("benchmark", 150, benchmark + ["--rehearse", "--batch=1"] * rehearse),
    ]


def run(step):
    started = time.monotonic()
    # After site-packages, so that a source tree with no extension never hides the installed one.
    paths = os.pathsep.join(map(str, [*filter(None, sys.path), TESTS, ROOT]))
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                step.command,
                cwd=ROOT,
                env=os.environ | ENVIRONMENT | {"PYTHONPATH": paths},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        except FileNotFoundError as error:
            return Outcome(step, "not installed", 0, str(error))
        try:
            verdict = "failed" if process.wait(step.seconds) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "timed out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        log.seek(0)
        return Outcome(step, verdict, time.monotonic() - started, log.read())


def report(title, outcomes):
    lines = [f"# {title}", "", "| step | result | seconds |", "|---|---|---|"]
    lines += [f"| {each.step.name} | {each.verdict} | {each.seconds:.0f} |" for each in outcomes]
    for each in outcomes:
        command = shlex.join(map(str, each.step.command))
        lines += [
            "",
            f"## {each.step.name}",
            "",
            "```",
            f"$ {command}",
            each.output.rstrip(),
            "```",
        ]
    return "\n".join(lines) + "\n"


def prove(steps, title, path):
    """The report is rewritten after each step, so a lost machine still leaves one."""
    outcomes = []
    for step in steps:
        outcomes.append(run(step))
        print(f"{step.name}: {outcomes[-1].verdict}", flush=True)
        path.write_text(report(title, outcomes))
    return all(outcome.verdict == "passed" for outcome in outcomes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=ROOT / "build/gpu-proof", help="a folder")
    parser.add_argument("--rehearse", action="store_true", help="use the emulator, with no GPU")
    options = parser.parse_args()
    folder = options.output.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    steps, title = plan(options.rehearse, folder), "GPU proof"
    if options.rehearse:
        steps = [step._replace(seconds=step.seconds * REHEARSAL_SLOWDOWN) for step in steps]
        title = "Rehearsal of the GPU proof: no GPU was used"
    passed = prove(steps, title, folder / "report.md")
    print(folder / "report.md")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
