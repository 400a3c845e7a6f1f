"""The polynomials are their generator's, and on every instruction set as close as they claim."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from test_native import ARM_COMPILER, ARM_EMULATOR, ROOT

import sampler
from tools import polynomials

pytestmark = pytest.mark.slow

SOURCE = Path(__file__).parent / "weights.c"


def test_the_weight_polynomial_is_as_good_as_the_generated_one():
    source = (ROOT / "kernels/common/weight.h").read_text()
    (listed,) = re.findall(r"coefficients\[\] = \{(.*?)\}", source, re.DOTALL)
    committed = [float.fromhex(word.strip().removesuffix("F")) for word in listed.split(",")]
    generated = polynomials.weight_polynomial()
    assert committed[:-1] == generated[:-1]
    np.testing.assert_array_max_ulp(np.float32(committed[-1]), np.float32(generated[-1]), 2)
    ours, best = (
        np.abs(polynomials.relative_errors(each)).max() for each in (committed, generated)
    )
    assert ours <= 1.001 * best


@pytest.fixture(scope="module", params=["avx512", "avx2", "neon"])
def measured(request, tmp_path_factory):
    """What tests/native/weights.c prints, by name."""
    isa, program = request.param, tmp_path_factory.mktemp("weights") / "weights"
    if isa in sampler.info()["cpu_isas"]:
        compiler, command = ["cc"], [program]
    elif isa == "neon" and shutil.which(ARM_COMPILER) and shutil.which(ARM_EMULATOR):
        compiler, command = [ARM_COMPILER, "-static"], [ARM_EMULATOR, program]
    else:
        pytest.skip(f"nothing here runs {isa}")
    flags = ["-O2", "-ffp-contract=off", "-DSAMPLER_ASSERTS", f"-DISA_{isa.upper()}"]
    subprocess.run([*compiler, *flags, SOURCE, "-lm", "-o", program], check=True)
    lines = map(str.split, subprocess.check_output(command, text=True).splitlines())
    return {name: np.array(numbers, float) for name, *numbers in lines}


def test_a_weight_is_within_its_stated_error(measured):
    assert 0 < measured["weight_error"].item() <= 2e-7


def test_the_rough_polynomial_is_the_generated_one(measured):
    committed = measured["rough_polynomial"]
    generated = polynomials.rough_polynomial(int(measured["lanes"].item()), committed.size - 1)
    np.testing.assert_allclose(committed, generated, rtol=1e-14)


def test_a_rough_sum_is_within_its_bound_and_the_bound_is_not_slack(measured):
    assert 0.25 < measured["rough_errors"].max() / measured["rough_bound"].item() <= 1
