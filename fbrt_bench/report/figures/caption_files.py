"""A figure's title and note as a file beside it, for the paper's own caption."""

import re
from pathlib import Path

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.outputs import DRAWN_BY_US, require_replaceable, write_output
from fbrt_bench.report.figures.canvas import Page

FORMS = ("tex", "txt")
_KIND = "a figure's caption"


def caption_paths(figure: Path, form: str | None) -> list[Path]:
    """Return the file that is asked for, and any that is there, which would otherwise go stale."""
    if form not in (None, *FORMS):
        raise BadInputError(
            f"--caption {form}: there is no such format. {suggest(form or '', FORMS)}"
        )
    paths = {own: figure.with_suffix(f".caption.{own}") for own in FORMS}
    paths = {own: path for own, path in paths.items() if own == form or path.exists()}
    if "tex" in paths and re.search(r"[\\{}%#^\n]", figure.as_posix()):
        raise BadInputError(f"{figure}: LaTeX cannot include a file with that name. Give another.")
    for path in paths.values():
        require_replaceable(path, _KIND)
    return list(paths.values())


def write_caption_file(path: Path, figure: Path, page: Page) -> None:
    """Write a LaTeX float that includes the figure, or plain text."""
    from fbrt_bench.report.latex import figure_to_latex

    text = f"{page.title.rstrip('.')}. {page.note}\n\n{DRAWN_BY_US.decode()}\n"
    if path.suffix == ".tex":
        file = figure.name if figure.is_absolute() else figure.as_posix()
        latex = figure_to_latex(file, page.title, page.note, page.columns)
        text = f"% {DRAWN_BY_US.decode()}\n{latex}"
    write_output(path, _KIND, text.encode())
