"""Runs a program with emulated GPUs behind `sampler`: python -m emulator (-m MODULE | SCRIPT) ..."""

import runpy
import sys

from . import load, synchronize

sys.modules["sampler._core"] = load()
is_module = sys.argv[1] == "-m"
del sys.argv[: 2 if is_module else 1]
(runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
synchronize()
