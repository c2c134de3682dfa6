"""`plot` and `report`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from fbrt_bench.api.comparing import compare_rows
from fbrt_bench.api.stored import two_rows
from fbrt_bench.api.suites import DEFAULTS, table
from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.files import PathLike
from fbrt_bench.outputs import protect_inputs, require_replaceable, write_output
from fbrt_bench.report.figures.names import HEADINGS, NUMBERED, OF_IMAGES
from fbrt_bench.report.figures.points import Scales
from fbrt_bench.report.results import Results
from fbrt_bench.spec.document import SuiteSource
from fbrt_bench.spec.suite import Options, as_sequence
from fbrt_bench.store.folder import Store

if TYPE_CHECKING:
    from fbrt_bench.api.views import Choice
    from fbrt_bench.report.figures.canvas import Drawing

_SCALES = Scales()
_NARROWEST, _WIDEST, _ON_A_PAGE = 1, 4, 2.5  # columns


@protect_inputs()
def plot(
    *suites: SuiteSource,
    figure: str = "fig2",
    output: PathLike | None = None,
    options: Options = DEFAULTS,
    results: PathLike = "results",
    width: float = 2,
    caption: str | None = None,
    x: Sequence[str] = _SCALES.x,
    y: str = _SCALES.y,
    size: str = _SCALES.size,
    pareto: bool = True,
    variant: str | None = None,
    images: Sequence[str] = (),
    conf: float | None = None,
) -> "Drawing":
    """Draw a figure from stored results, of `table1` unless suites are named.

    `width` is in a paper's columns. With a `caption` of "tex" or "txt", the title and the note go
    to a file beside the figure.
    """
    from fbrt_bench.api.views import Choice
    from fbrt_bench.report.figures.canvas import check_figure_name, save_figure
    from fbrt_bench.report.figures.caption_files import caption_paths, write_caption_file

    if figure not in (known := [*HEADINGS, *NUMBERED]):
        raise BadInputError(f"There is no figure '{figure}'. {suggest(figure, known)}")
    if not _NARROWEST <= width <= _WIDEST:
        raise BadInputError(
            f"--width {width:g}: give {_NARROWEST} to {_WIDEST} columns of a paper."
        )
    path = Path(output or f"{figure}.png").expanduser()
    check_figure_name(path)
    captions = caption_paths(path, caption)
    stored = table(*suites or ["table1"], options=options, results=results).suites
    scales = Scales(as_sequence(x), y, size, pareto)
    choice = Choice(variant=variant, images=as_sequence(images), conf=conf)
    drawing = _prepare(NUMBERED.get(figure, figure), stored, Store(results), scales, choice)
    drawing = replace(drawing, page=replace(drawing.page, columns=width, bare=bool(caption)))
    save_figure(drawing.draw, path)
    for beside in captions:
        write_caption_file(beside, path, drawing.page)
    return drawing


@protect_inputs()
def report(
    *suites: SuiteSource,
    output: PathLike = "report.html",
    options: Options = DEFAULTS,
    results: PathLike = "results",
    images: bool = True,
) -> list[str]:
    """Write one HTML page of stored results. Return the reason for each figure that is missing."""
    from fbrt_bench.api.views import Choice
    from fbrt_bench.report.figures.canvas import figure_bytes
    from fbrt_bench.report.page import Picture, Section, write_page

    path, store = Path(output).expanduser(), Store(results)
    if path.suffix.lower() not in (".html", ".htm"):
        raise BadInputError(f"{path}: end the report's name in .html.")
    require_replaceable(path, "a report")
    sections = []
    for stored in table(*suites, options=options, results=results).suites:
        section = Section(stored, [], [], {})
        try:
            section.comparison.extend(compare_rows(stored, store, *two_rows(stored, None)).tables())
        except BadInputError as error:
            section.absent["Where two rows differ"] = str(error)
        for figure, heading in HEADINGS.items():
            if figure in OF_IMAGES and not images:
                continue
            try:
                drawing = _prepare(figure, [stored], store, _SCALES, Choice())
            except BadInputError as error:
                section.absent[heading] = str(error)
                continue
            drawing = replace(drawing, page=replace(drawing.page, columns=_ON_A_PAGE, bare=True))
            form = "jpeg" if figure in OF_IMAGES else "svg"
            content = figure_bytes(drawing.draw, form)
            section.pictures.append(Picture(heading, drawing.note, form, content))
        sections.append(section)
    write_output(path, "a report", write_page(sections).encode())
    return [f"{heading}: {why}" for section in sections for heading, why in section.absent.items()]


def _prepare(
    figure: str, suites: list[Results], store: Store, scales: Scales, choice: "Choice"
) -> "Drawing":
    from fbrt_bench.api import views
    from fbrt_bench.report.figures import errors, fig2, learning, precision, stages

    if figure == "tradeoff":
        return fig2.tradeoff(suites, scales)
    if figure in OF_IMAGES:
        if len(suites) > 1:
            raise BadInputError("This figure compares two rows of one suite. Name only that suite.")
        if figure == "matches":
            return views.matches_on_images(suites[0], store, choice)
        return views.boxes_on_images(suites[0], store, choice, heatmaps=figure == "heatmaps")
    makers = {
        "curves": learning.learning_curves,
        "pr": precision.pr_curves,
        "stages": stages.stage_breakdown,
        "errors": errors.error_breakdown,
        "confusion": errors.confusion_matrices,
    }
    return makers[figure](suites)
