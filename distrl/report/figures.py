"""The style of every Matplotlib figure, and how one is saved."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from distrl.core.files import write_atomically
from distrl.report.palette import GRID, INK

_STYLE: Any = {
    "font.size": 9,
    "text.parse_math": False,  # A dollar sign in a name is only that.
    "text.usetex": False,
    "text.color": INK,
    "axes.labelcolor": INK,
    "axes.edgecolor": "#9aa2ab",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.xmargin": 0,
    "axes.formatter.useoffset": False,
    "grid.color": GRID,
    "xtick.color": INK,
    "ytick.color": INK,
    "legend.frameon": False,
    "lines.linewidth": 1.5,
    "savefig.dpi": 130,
}


@contextmanager
def figure_at(path: Path, width_inches: float, height_inches: float) -> Iterator[Figure]:
    """Saves the figure on leaving, in the format that the path's suffix names."""
    with matplotlib.rc_context(_STYLE):
        figure = Figure((width_inches, height_inches), layout="constrained")
        yield figure
        data = io.BytesIO()
        figure.savefig(data, format=path.suffix[1:])
    write_atomically(path, data.getvalue())
