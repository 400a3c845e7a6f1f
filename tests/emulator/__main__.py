"""python -m emulator (-m MODULE | SCRIPT) ... runs a program on emulated GPUs."""

import runpy
import sys

import sampler

from . import load, synchronize

library = sampler._core = sys.modules["sampler._core"] = load()
vars(sampler).update({name: vars(library)[name] for name in vars(library).keys() & sampler.__all__})
is_module = sys.argv[1] == "-m"
del sys.argv[: 2 if is_module else 1]
(runpy.run_module if is_module else runpy.run_path)(sys.argv[0], run_name="__main__")
synchronize()
