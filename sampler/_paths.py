"""Where the C library is. Beside the extension, which in a checkout may be an installed one."""

import os
import sys

from . import _core


def get_include() -> str:
    """Return the folder that holds sampler.h, the C library's header."""
    return os.path.join(os.path.dirname(_core.__file__), "include")


def get_library() -> str:
    """Return the path of the shared C library, which is the one that this package runs."""
    name = "libsampler.dylib" if sys.platform == "darwin" else "libsampler.so"
    return os.path.join(os.path.dirname(_core.__file__), name)
