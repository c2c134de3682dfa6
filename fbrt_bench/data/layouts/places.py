"""Finding what a dataset's files name, once the dataset has been moved or copied."""

import re
from pathlib import Path, PurePosixPath

from fbrt_bench.data.layouts import SPLIT_WORD, absolute
from fbrt_bench.data.problems import Problem
from fbrt_bench.errors import BadInputError


def find_place(written: Path, file: Path, least: int = 0) -> tuple[Path, list[Problem]]:
    """Resolve a path that a dataset's file gives. Add a warning if it is not used as written.

    After a dataset is copied, the last parts of the path may exist beside the file. At least
    `least` parts must match, or else enough parts to tell one split's folder from another's.
    """
    written, home = absolute(written), absolute(file).parent
    if written.is_relative_to(home) and written.exists():
        return written, []
    names = PurePosixPath(written.as_posix()).parts[1:]
    ends = [names[start:] for start in range(len(names) - max(least, 1) + 1)]
    telling = (e for e in ends if least or len(e) > 1 or SPLIT_WORD.search(e[0].lower()))
    end = next((end for end in telling if home.joinpath(*end).exists()), None)
    if not end:
        return written, []
    beside, origin = home.joinpath(*end), written.parents[len(end) - 1]
    if written.exists() and not (written.samefile(beside) or (origin / file.name).exists()):
        raise BadInputError(
            f"{file}: it names {written}, and {beside} lies beside it, so either could be meant. "
            "Correct the path, or move the file out of this folder."
        )
    cause = f"its paths point to another place. The files in {home} are used."
    return beside, [Problem(str(file), cause, "warning")]


def as_path(text: str, folder: Path) -> Path:
    """Parse a path from any operating system. Another system's drive becomes a missing folder."""
    path = Path(text.strip().replace("\\", "/")).expanduser()
    return Path("/", path) if re.match("[A-Za-z]:/", path.as_posix()) else folder / path


def read_list(file: Path) -> tuple[list[Path], list[Problem]]:
    """Read a list of images. Its paths may be relative to the list or to a working folder."""
    lines = file.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    folders: dict[Path, Path] = {}
    paths, problems = [], []
    for line in filter(str.strip, lines):
        path = as_path(line, file.parent)
        if path.parent not in folders:  # the first image of a folder stands for the others
            found, warnings = find_place(path, file)
            elsewhere = (as_path(line, start) for start in (*absolute(file).parents[1:3], Path()))
            found = next((place for place in (found, *elsewhere) if place.exists()), found)
            folders[path.parent] = absolute(found).parent
            problems += warnings if not absolute(path).is_relative_to(absolute(file).parent) else []
        paths.append(folders[path.parent] / path.name)
    return paths, list(dict.fromkeys(problems))
