"""Finding a user's Python file and the modules of theirs that it imports. Nothing is run."""

import ast
import sys
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib import machinery, util
from pathlib import Path
from typing import NamedTuple

MAIN = "__block__"
"""The module name of the file that a suite names, whatever that file is called."""

UNTRACKED_PACKAGES = {*sys.stdlib_module_names, "fbrt_bench", "torch", "torchvision", "numpy"}
"""Packages that every row uses. Their versions are in a record's provenance, and in no key."""

Dotted = tuple[str, ...]


class SourceFile(NamedTuple):
    """A module's text, as it was when the suite was read."""

    path: Path
    text: str

    @property
    def is_package(self) -> bool:
        """Whether it is a folder's `__init__.py`, which need not exist."""
        return self.path.name == "__init__.py"


def read_sources(path: Path) -> dict[str, SourceFile]:
    """Return a file, and each module of the user's that it imports in turn, by module name."""
    sources, waiting = {MAIN: read_source(path)}, [MAIN]
    folders = [path.absolute().parent]
    while (folders[-1] / "__init__.py").exists():
        folders.append(folders[-1].parent)
    while waiting:
        source = sources[module := waiting.pop()]
        tree = parse(source.text)
        folders += _folders_added_to_sys_path(tree, source.path)
        for _, target in imports_in(tree, module, source):
            for length in range(1, len(target) + 1):
                name, parent = ".".join(target[:length]), ".".join(target[: length - 1])
                if name not in sources and (found := _find(name, sources.get(parent), folders)):
                    sources[name] = found
                    waiting.append(name)
    return sources


@lru_cache(maxsize=1024)
def parse(text: str) -> ast.Module:
    """Parse a module. One with a syntax error is empty here, and is reported once it runs."""
    try:
        return ast.parse(text)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def imports_in(tree: ast.AST, module: str, source: SourceFile) -> Iterator[tuple[str, Dotted]]:
    """Yield the name that each import binds, with the full dotted name of what it imports."""
    package = module.split(".") if source.is_package else module.split(".")[:-1]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                target = tuple(alias.name.split("."))
                yield alias.asname or alias.name, target
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) - node.level + 1] if node.level else []
            base = base + node.module.split(".") if node.module else base
            for alias in node.names:
                yield alias.asname or alias.name, (*base, alias.name)


def is_installed(path: Path) -> bool:
    """Whether a file belongs to a package that pip copied into the environment."""
    return bool({"site-packages", "dist-packages"} & set(path.parts))


def read_source(path: Path) -> SourceFile:
    """Read one module."""
    with tokenize.open(path) as file:
        return SourceFile(path, file.read())


def _find(name: str, parent: SourceFile | None, folders: list[Path]) -> SourceFile | None:
    """Look beside the user's file, and then wherever Python would."""
    top, _, rest = name.partition(".")
    if top in UNTRACKED_PACKAGES or (rest and not (parent and parent.is_package)):
        return None
    places = [parent.path.parent] if parent else folders
    for place in (folder / name.rpartition(".")[2] for folder in places):
        for path in (place / "__init__.py", place.with_name(f"{place.name}.py")):
            if path.is_file():
                return read_source(path)
    spec: machinery.ModuleSpec | None = None
    with suppress(ImportError, ValueError):
        spec = None if rest else util.find_spec(top)
    if spec and spec.origin:
        origin = Path(spec.origin)
        return read_source(origin) if origin.suffix == ".py" and not is_installed(origin) else None
    bare = [folder / name.rpartition(".")[2] for folder in places]
    bare += map(Path, spec.submodule_search_locations or ()) if spec else ()
    folder = next((f for f in bare if f.is_dir() and not is_installed(f)), None)
    return SourceFile(folder / "__init__.py", "") if folder else None


def _folders_added_to_sys_path(tree: ast.Module, file: Path) -> list[Path]:
    """Guess the folders that a file adds to `sys.path`. `models.user_code` refuses any others."""
    folders = []
    for call in (node for node in ast.walk(tree) if isinstance(node, ast.Call)):
        if isinstance(call.func, ast.Attribute) and ast.unparse(call.func.value) == "sys.path":
            constants = [n for n in ast.walk(call) if isinstance(n, ast.Constant)]
            constants.sort(key=lambda node: (node.lineno, node.col_offset))
            words = [node.value for node in constants if isinstance(node.value, str)]
            starts = [*file.absolute().parents[:3], Path.cwd()]
            folders += [start.joinpath(*words) for start in starts]
    return folders
