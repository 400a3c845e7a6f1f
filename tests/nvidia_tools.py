"""Finds NVIDIA's command-line tools."""

import os
import shutil
import sys


def nvidia_tool(name):
    """From the toolkit or from NVIDIA's package on PyPI."""
    folders = [os.environ["PATH"], *(f"{entry}/nvidia/cu13/bin" for entry in sys.path)]
    return shutil.which(name, path=os.pathsep.join(folders)) or name
