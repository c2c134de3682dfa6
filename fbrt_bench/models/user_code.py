"""Running the Python files that suites name."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, cast

import torch
from torch import nn

from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.files import digest
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.code_sources import MAIN, SourceFile, is_installed


def find_class[M: nn.Module](code: Code, kind: type[M]) -> type[M]:
    """Return a user's class."""
    found = vars(module_of(code))
    classes = [
        name for name, value in found.items() if isinstance(value, type) and issubclass(value, kind)
    ]
    if code.name not in classes:
        hint = suggest(code.name, classes) if classes else "Define one."
        raise BadInputError(f"{code.path}: there is no {kind.__name__} class '{code.name}'. {hint}")
    return cast(type[M], found[code.name])


def find_function(code: Code) -> Callable[..., Any] | None:
    """Return what a user's name stands for, if that is a function and not a class."""
    found = vars(module_of(code)).get(code.name)
    return found if callable(found) and not isinstance(found, type) else None


@contextmanager
def blaming(code: Code, *others: Code) -> Iterator[None]:
    """Report what users' code raises as bad input, with its line. What it prints is no result."""
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (BadInputError, torch.OutOfMemoryError):
        raise
    except (Exception, SystemExit) as error:
        files = {str(source.path) for one in (code, *others) for source in one.sources.values()}
        places = [(f.filename, f.lineno) for f in traceback.extract_tb(error.__traceback__)]
        if isinstance(error, SyntaxError):
            places.append((error.filename or "", error.lineno))
        lines = [f"{file}, line {line}" for file, line in places if file in files]
        where = lines[-1] if lines else code.path
        names = " or ".join(dict.fromkeys(one.name for one in (code, *others)))
        raise BadInputError(f"{where}: {names} raised {type(error).__name__}: {error}") from error
    importers = _importers()
    for importer in importers:
        importer.refuse_unseen_imports(code, {name for i in importers for name in i.loaded})


def module_of(code: Code) -> ModuleType:
    """Run the very text that is in the key, whatever has happened to the files since.

    The files of one row stay loaded together, unless they mean different modules by one name.
    """
    code.require_allow_code()
    importer = _Importer(code.sources)
    if f"{importer.package}.{MAIN}" not in sys.modules:
        if any(map(importer.conflicts_with, _importers())):
            unload()
            importer = _Importer(code.sources)  # which notes what is imported by now
        sys.meta_path.insert(0, importer)
    with blaming(code):
        return importlib.import_module(f"{importer.package}.{MAIN}")


def unload() -> Callable[[], None]:
    """Forget the user's modules, since another file's neighbours may have the same names.

    Return a function that brings them back.
    """
    importers = _importers()
    modules: dict[str, ModuleType] = {}
    for importer in importers:
        sys.meta_path.remove(importer)
        sys.path[:] = importer.path_before
        modules |= {name: sys.modules.pop(name) for name in importer.loaded if name in sys.modules}

    def reload() -> None:
        sys.meta_path[:0] = importers
        sys.modules.update(modules)

    return reload


class _Importer(MetaPathFinder, Loader):
    """Serves a user's modules: by their own names, and in a package for relative imports."""

    def __init__(self, sources: Mapping[str, SourceFile]) -> None:
        named = {name: [str(source.path), source.text] for name, source in sources.items()}
        self.package = f"fbrt_bench_user_{digest(named)}"
        self.sources = {f"{self.package}.{name}": source for name, source in sources.items()}
        self.sources[self.package] = SourceFile(sources[MAIN].path.with_name("__init__.py"), "")
        self.sources |= sources
        self.loaded: list[str] = []
        self.path_before, self._modules_before = list(sys.path), set(sys.modules)

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if not (source := self.sources.get(name)):
            return None
        spec = ModuleSpec(name, self, origin=str(source.path), is_package=source.is_package)
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        self.loaded.append(module.__name__)
        source = self.sources[module.__name__]
        exec(compile(source.text, str(source.path), "exec"), vars(module))

    def conflicts_with(self, other: "_Importer") -> bool:
        """Whether the two have different modules of one name, or different texts of one file."""
        names = self.sources.keys() & other.sources.keys() - {MAIN}
        same_file = self.sources[MAIN].path == other.sources[MAIN].path
        return same_file or any(self.sources[name] != other.sources[name] for name in names)

    def refuse_unseen_imports(self, code: Code, seen: set[str]) -> None:
        """Refuse a user module that the key does not cover, since edits would go unnoticed."""
        added = [Path(entry).resolve() for entry in sys.path if entry not in self.path_before]
        for name in sys.modules.keys() - self._modules_before - seen if added else ():
            file = Path(vars(sys.modules[name]).get("__file__") or "/").resolve()
            theirs = file.suffix == ".py" and not (is_installed(file) or name.startswith("_"))
            if theirs and any(map(file.is_relative_to, added)):
                del sys.modules[name]
                raise BadInputError(
                    f"{code.path}: {code.name} imports {file} dynamically, so an edit there would "
                    "go unnoticed. Use an import statement, and put the module beside this file "
                    "or on PYTHONPATH."
                )


def _importers() -> list[_Importer]:
    return [finder for finder in sys.meta_path if isinstance(finder, _Importer)]
