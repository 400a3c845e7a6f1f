"""Builds for the tests: the project in other forms, and C programs that use its library."""

import fcntl
import runpy
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[1]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def setup_py():
    return runpy.run_path(str(ROOT / "setup.py"))


def build_project(name, **options):
    """Brings build/<name> up to date, with these CMake options, and returns that folder."""
    folder = ROOT / "build" / name
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # tests run in several processes
        setup_py()["build"](folder, **options)
    return folder


def compile_against(library, include, source, folder, *flags, compiler="cc"):
    """Compiles and links as docs/c.md says, and returns what that made in `folder`."""
    made = folder / source.stem
    linking = [library, f"-Wl,-rpath,{Path(library).parent}"]
    subprocess.run(
        [compiler, *STRICT, *flags, source, f"-I{include}", *linking, "-o", made],
        check=True,
    )
    return made
