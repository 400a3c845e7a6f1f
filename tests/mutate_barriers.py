"""Removes each barrier of the kernels in turn, and lists those that no test misses.

The emulator skips the barrier on the line that it is told, so nothing is rebuilt. Arguments replace
the tests to run.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

from emulator.runtime import REMOVED_BARRIER

TESTS = Path(__file__).resolve().parent
BARRIER = re.compile(r"\b(block_sync|CLUSTER_SYNC|CLUSTER_PUBLISH|await_\w+)\([^ ]*\);")
DEFAULT_TESTS = [
    *(str(TESTS / f"gpu/test_{name}.py") for name in ("lean", "launch_shapes")),
    *("-k", "not real_vocabulary"),
]


def barriers():
    for path in sorted((TESTS.parent / "kernels/cuda").glob("*.cu*")):
        for number, line in enumerate(path.read_text().splitlines(), 1):
            if BARRIER.search(line) and path.name != "intrinsics.cuh":
                yield f"{path.name}:{number}", line.strip()


def suite_passes(tests, removed=""):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "--backends=emulated",
        "-xq",
        "--tb=no",
        "--slow",
        *tests,
    ]
    try:
        environment = os.environ | {REMOVED_BARRIER: removed}
        run = subprocess.run(command, env=environment, capture_output=True, timeout=1800)
    except subprocess.TimeoutExpired:
        return False
    return run.returncode == 0


def main():
    tests = sys.argv[1:] or DEFAULT_TESTS
    if not suite_passes(tests):
        sys.exit("the tests fail with every barrier in place")
    unneeded = []
    for place, line in barriers():
        missed = not suite_passes(tests, place)
        print(f"{'needed' if missed else 'NOT MISSED':10}  {place:22}  {line}", flush=True)
        unneeded += [] if missed else [place]
    sys.exit(f"no test misses: {', '.join(unneeded)}" if unneeded else 0)


if __name__ == "__main__":
    main()
