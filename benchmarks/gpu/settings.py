"""Settings as servers hold them: one to a row, in device or pinned memory."""

import numpy as np

from ..calls import SEED, Arguments
from ..cells import PLACES, Cell

DTYPES = {"temperature": np.float32, "top_k": np.int32, "top_p": np.float32, "min_p": np.float32}


def settings_by_row(cell: Cell, offset: int) -> Arguments:
    """NumPy arrays for the caller to move to the cell's place. None for a cell with scalars."""
    if cell.interface not in PLACES:
        return {}
    rows = cell.row_filters()
    settings = {
        name: np.array([getattr(row, name) for row in rows], t) for name, t in DTYPES.items()
    }
    return settings | {"seed": SEED + np.arange(cell.batch), "offset": np.full(cell.batch, offset)}
