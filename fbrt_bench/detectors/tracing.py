"""Running a user's code once, to find the files and packages that its results depend on."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata, util
from pathlib import Path
from typing import Any

import torch

from fbrt_bench.detectors import registry
from fbrt_bench.models import parts, user_code
from fbrt_bench.models.detector import Targets
from fbrt_bench.models.file_tracing import trace_file_accesses
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.code_digest import list_used_packages
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import TrainSettings
from fbrt_bench.spec.slots import Part


def trace_model(model: ModelSettings, class_count: int, with_loss: bool) -> dict[str, Any]:
    """Return the dependencies of the user's code in `model`, with the model's `structure`.

    If `with_loss` is set, the model also runs once in training mode.
    """

    def run_model() -> str:
        structure = registry.structure(model, class_count)
        if not with_loss:
            return structure
        targets = Targets(torch.tensor([[8.0, 8, 40, 40]]), *torch.zeros(2, 1, dtype=torch.long))
        # A detector that is only evaluated needs no loss, and a training reports its own errors.
        with suppress(Exception), user_code.blaming(*model.codes):
            registry.build(model, class_count).train().loss(torch.zeros(2, 3, 64, 96), targets)
        return structure

    components = [part for _, part in model if isinstance(part, Part)]
    options = [*model.options, *(option for part in components for option in part.options)]
    return _trace(model.codes, options, run_model)


def trace_box_loss(train: TrainSettings) -> dict[str, Any]:
    """Check the user's box loss in `train`, and return its dependencies."""
    return _trace(train.codes, train.box_loss.options, lambda: registry.check_box_loss(train))


def _trace(
    codes: Sequence[Code], options: Sequence[tuple[str, Any]], run: Callable[[], str | None]
) -> dict[str, Any]:
    # If the first run writes a cache file, later runs read it. A log is written by every run.
    for _ in range(2):
        user_code.unload()
        with trace_file_accesses(codes) as accesses, parts.record_kept_defaults() as kept_defaults:
            structure = run()
        if not accesses.written:
            break
    option_paths = {
        path
        for path in _list_option_paths(codes, [value for _, value in options])
        if not any(file.is_relative_to(path.resolve()) for file in accesses.written)
    }
    packages, module_files = _find_packages(codes)
    return {
        "structure": structure,
        "files": sorted(map(str, {*accesses.list_inputs(), *option_paths, *module_files})),
        "packages": packages,
        "kept_defaults": sorted(kept_defaults),
    }


def _list_option_paths(codes: Sequence[Code], values: Sequence[object]) -> Iterator[Path]:
    """Yield the existing paths among option `values`, from the working or the code's directory.

    A directory counts only if its value has a separator, since a plain word can match by chance.
    """
    directories = {Path.cwd(), *(code.path.absolute().parent for code in codes if code.path)}
    for value in values:
        if isinstance(value, tuple):
            yield from _list_option_paths(codes, value)
        elif isinstance(value, str):
            can_be_directory = bool(value.strip("./\\")) and ("/" in value or os.sep in value)
            relative = os.path.expanduser(value)  # noqa: PTH111
            for path in (directory / relative for directory in directories):
                if path.is_file() or (can_be_directory and path.is_dir()):
                    yield path


def _find_packages(codes: Sequence[Code]) -> tuple[list[str], list[Path]]:
    """Return the distributions that `codes` import, and the files of modules that have none."""
    modules = {module for code in codes for module in list_used_packages(code.name, code.sources)}
    distributions = metadata.packages_distributions() if modules else {}
    specs = map(util.find_spec, modules - distributions.keys())
    return (
        sorted({name for module in modules for name in distributions.get(module, ())}),
        [Path(spec.origin) for spec in specs if spec and spec.has_location and spec.origin],
    )
