"""A row's colour, which its place in its suite decides, so that every figure agrees on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from fbrt_bench.report.results import Results, RowResult

# Okabe and Ito's palette for colour-blind readers, without its yellow, which is too faint for text.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#333333")
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))

Style = dict[str, Any]
"""matplotlib's `color` and `linestyle`."""


def row_styles(suites: Sequence[Results]) -> dict[str, Style]:
    """Return the style of every row by its name, whether or not `--only` keeps it.

    With more rows than colours, the rows of a family share a colour and differ in their dashes.
    """
    families = {name: own for results in suites for name, own in results.suite.families.items()}
    sizes = Counter(families.values())
    by_family = len(families) > len(COLOURS) and 1 < len(sizes) < len(families)
    ranks = {family: rank for rank, (family, _) in enumerate(sizes.most_common())}
    styles, members = {}, Counter[str]()
    for place, (name, family) in enumerate(families.items()):
        colour, dashes = (ranks[family], members[family]) if by_family else (place, place)
        members[family] += 1
        styles[name] = {
            "color": COLOURS[colour % len(COLOURS)],
            "linestyle": _DASHES[dashes % len(_DASHES)],
        }
    return styles


def styles_of(suites: Sequence[Results], rows: Mapping[str, RowResult]) -> dict[str, Style]:
    """Return the styles of some rows, under the names that a figure gives them."""
    styles = row_styles(suites)
    return {name: styles[row.variant.name] for name, row in rows.items()}
