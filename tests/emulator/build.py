"""Builds the extension again, with the emulator in place of CUDA. Only what changed is compiled."""

import os

from builds import build_project, setup_py

MODULE = "_emulated"
SANITIZED = bool(os.environ.get("SAMPLER_SANITIZE"))


def build():
    """Returns the path of an up-to-date library."""
    folder = build_project(
        "emulator-sanitized" if SANITIZED else "emulator",
        SAMPLER_EMULATOR=True,
        CMAKE_C_COMPILER="gcc",
        CMAKE_CXX_COMPILER="g++",
        **setup_py()["EXTENSION_OPTIONS"],
    )
    return folder / f"{MODULE}.so"
