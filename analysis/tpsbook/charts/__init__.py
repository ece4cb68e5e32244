"""The book's charts: a frame in, an Altair chart out, and one theme for all of them.

A column is given by its name, or as a `Field` for another heading or scale. Measured values are
filled marks on solid lines. Where a frame has a `basis` column, rows that say "predicted" are
hollow on dashed lines, "extrapolated" hollow and faint on dotted ones. Columns `<name>_low` and
`<name>_high` are drawn as the interval of `<name>`.
"""

from tpsbook.charts._calculator import Control, calculator, choice, lookup, number, preset, words
from tpsbook.charts._figure import show
from tpsbook.charts._marks import bars, dots, heatmap, lines, parity, points
from tpsbook.charts._plot import Rule
from tpsbook.charts._theme import GREY, Field, colours, position

__all__ = [
    "GREY",
    "Control",
    "Field",
    "Rule",
    "bars",
    "calculator",
    "choice",
    "colours",
    "dots",
    "heatmap",
    "lines",
    "lookup",
    "number",
    "parity",
    "points",
    "position",
    "preset",
    "show",
    "words",
]
