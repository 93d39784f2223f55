"""A histogram as a trace."""

import numpy as np

from instnorm_core.kernels.formats import Array
from instnorm_core.plotting.style import Part, line


def steps(edges: Array, counts: Array, colour: str) -> Part:
    """The `counts` between `edges` as one filled outline, which draws much faster than bars."""
    x, y = np.repeat(edges, 2), np.r_[0, np.repeat(counts, 2), 0]
    return line(x, y, colour, 1.5, fill="tozeroy", hoverinfo="x+y")
