"""A build with assertions stops at a primitive that is misused, and says what was expected."""

import signal
import subprocess
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def run_steps(tmp_path_factory):
    program = tmp_path_factory.mktemp("misuse") / "misuse"
    source = Path(__file__).parent / "misuse.c"
    subprocess.run(["cc", "-DSAMPLER_ASSERTS", source, "-lm", "-o", program], check=True)
    return lambda steps: subprocess.run(
        [program, *steps.split()], capture_output=True, text=True, cwd=program.parent
    )


def test_primitives_in_their_order_pass(run_steps):
    result = run_steps("max select total draw write")
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("steps", "expectation"),
    [
        ("total", "stage == ROW_OPEN"),
        ("max max", "stage == ROW_UNREAD"),
        ("spoil max select", "stage == ROW_OPEN"),
        ("max select_none", "target >= 1"),
        ("max token_past_end", "id < operand_length"),
        ("max draw", "stage == ROW_JUST_TOTALLED"),
        ("max total select draw", "stage == ROW_JUST_TOTALLED"),
        ("max total draw_other_cut", "was_totalled"),
        ("max write", "was_totalled"),
        ("max total write select", "stage == ROW_OPEN"),
        ("max total write write", "stage != ROW_FINISHED"),
        ("max total select write", "owns_scratch(row, STORED_WEIGHTS)"),
        ("overfill_tally", "terms <= TALLY_CAPACITY"),
    ],
)
def test_a_broken_protocol_is_caught(run_steps, steps, expectation):
    result = run_steps(steps)
    assert result.returncode == -signal.SIGABRT
    assert expectation in result.stderr
