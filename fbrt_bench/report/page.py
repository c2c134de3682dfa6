"""Tables, figures and provenance as one HTML page that needs no other file."""

import base64
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import fbrt_bench
from fbrt_bench.report.formats import Verdicts
from fbrt_bench.report.provenance import data_table, provenance_table
from fbrt_bench.report.result_tables import (
    classes_table,
    differences_table,
    effects_table,
    further_table,
    results_table,
)
from fbrt_bench.report.results import Results
from fbrt_bench.report.table import Table
from fbrt_bench.report.templates import fill
from fbrt_bench.store.provenance import now

_MORE_TABLES = (effects_table, differences_table, further_table, classes_table)
_TYPES = {"svg": "image/svg+xml", "jpeg": "image/jpeg"}


class Picture(NamedTuple):
    """A drawn figure."""

    heading: str
    note: str
    form: str
    content: bytes

    @property
    def address(self) -> str:
        """The figure as a data URL."""
        return f"data:{_TYPES[self.form]};base64,{base64.b64encode(self.content).decode()}"


class Section(NamedTuple):
    """One suite's part of the page."""

    results: Results
    comparison: list[Table]
    """Of the last row with the baseline."""
    pictures: list[Picture]
    absent: dict[str, str]
    """By heading: why something is not there."""


def write_page(sections: Sequence[Section]) -> str:
    """The page's text."""
    return fill(
        "page.html.jinja",
        sections=sections,
        main_table=partial(results_table, verdict=Verdicts.NONE),  # the table under it has them all
        more_tables=lambda results: [make(results) for make in _MORE_TABLES],
        provenance_tables=lambda results: [provenance_table(results), data_table(results)],
        version=fbrt_bench.__version__,
        today=now()[:10],
    )
