"""The facts outside a suite that keys depend on.

Facts that need torch are computed by a worker, and kept in the user's cache. So a command never
imports torch or a user's file itself, and a command with nothing to do starts no worker.
"""

import os
import pkgutil
import platform
import sys
from collections.abc import Sequence
from functools import cached_property, partial
from importlib import metadata
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from rich.console import Console

from fbrt_bench.data.datasets import Datasets
from fbrt_bench.errors import BadInputError, JobError
from fbrt_bench.files import digest, digest_path, disk_cached_json
from fbrt_bench.limits import check_size
from fbrt_bench.machine import usable_cores
from fbrt_bench.progress import Display
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.fork import Fork, find_fork
from fbrt_bench.spec.libraries import ONNX, ULTRALYTICS, Library
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.run_folder import read_run
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store.code_version import CodeVersion, read_package_sources
from fbrt_bench.store.dependencies import DependencyIndex, digest_dependency, get_package_version
from fbrt_bench.store.folder import Store
from fbrt_bench.store.records import Device, GraphLimits
from fbrt_bench.store.revisions import (
    DEPENDENCIES,
    FORK,
    get_builder_digest,
    get_fork_revision,
    uses_ultralytics,
)

if TYPE_CHECKING:
    from fbrt_bench.workers.worker import Worker

_DEVICE_VARIABLES = ("CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS", "MKL_NUM_THREADS")


class FileFacts(NamedTuple):
    """What a row's file holds."""

    digest: str
    model: ModelSettings
    spare_classes: int = 0
    """How many classes its weights have beyond the dataset's."""
    outputs: list[int] | None = None
    """Their output for each of the dataset's classes, unless those are simply in order."""
    imgsz: int | None = None
    """The image size that the weights record, unless they are a graph of a fixed size."""
    fixed_size: list[int] | None = None
    """The width and height of such a graph."""
    needs_nms: bool = True
    has_own_nms: bool = False
    graph_limits: GraphLimits | None = None


def call_by_name(function: str, *arguments: object) -> Any:
    """Call `module:function`. A command can send this to a worker without importing the module."""
    return pkgutil.resolve_name(function)(*arguments)


class Inputs:
    """The datasets and facts of one command. Close it to end its worker."""

    def __init__(self, store: Store, console: Console, title: str = "") -> None:
        self.store, self.datasets = store, Datasets()
        self.display, self.dependencies = Display(console, title), DependencyIndex(store)
        self._code_version = CodeVersion(read_package_sources())
        self.source = self._code_version.source_digest
        self._model_traces: dict[ModelSettings, dict[str, Any]] = {}
        self._worker: Worker | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the worker, if there is one. The next question starts another."""
        if worker := self._worker:
            self._worker = None
            worker.close_all([worker])

    def revisions(self, variant: Variant) -> dict[str, str]:
        """Return the revisions of a row, by name. No user code is run."""
        revisions, builder = self._code_version.get_revisions(variant), None
        if uses_ultralytics(variant) and self._fork:
            revisions[FORK] = get_fork_revision(self._fork, variant)
            builder = get_builder_digest(self._fork, variant)
        if variant.settings.codes or builder:
            revision = self.dependencies.get_revision(variant, builder)
            revisions |= {DEPENDENCIES: revision} if revision else {}
        return revisions

    def trace_dependencies(self, variant: Variant, class_count: int) -> dict[Path, str]:
        """Run a row's user code to update its revisions. Return the digests of its data files."""
        model, train, traces = variant.settings.model, variant.settings.train, []
        if model.codes:
            model.require_allow_code()
            key, call = [model.changed(), class_count], ("trace_model", model, class_count)
            try:
                trace = self._trace([*key, True], model.codes, *call, True)
            except JobError:  # a crash in training mode must fail only this row's training
                trace = self._trace([*key, False], model.codes, *call, False)
            traces.append(trace)
            self._model_traces[model] = trace | {"class_count": class_count}
        if train.codes:
            try:
                key = [train.changed()["box_loss"]]
                traces.append(self._trace(key, train.codes, "trace_box_loss", train))
            except BadInputError as error:
                raise BadInputError(f"Row '{variant.name}': {error}") from error
        fork = self._fork if uses_ultralytics(variant) else None
        files = {Path(path): value for trace in traces for path, value in trace["files"].items()}
        if traces or fork:
            self.dependencies.add(
                variant,
                files=files,
                packages={k: v for trace in traces for k, v in trace["packages"].items()},
                kept_defaults=[name for trace in traces for name in trace["kept_defaults"]],
                builder=get_builder_digest(fork, variant) if fork else None,
                builder_files=fork.builder_files if fork else (),
            )
        return files

    def structure(self, variant: Variant, classes: int) -> str:
        """Return the fingerprint of a row's structure."""
        model, function = variant.settings.model, "detectors.registry:structure"
        if (trace := self._model_traces.get(model)) and trace["class_count"] == classes:
            return str(trace["structure"])
        return self._of_model("structures", function, model, classes) if variant.has_network else ""

    def size(self, model: ModelSettings, classes: int, imgsz: int) -> dict[str, float]:
        """Return cached params and GFLOPs, skipping fvcore and thop."""
        return dict(self._of_model("sizes", "measure.cost:count_size", model, classes, imgsz))

    def read_file(self, variant: Variant, classes: tuple[str, ...]) -> FileFacts | None:
        """Return the facts of a row's file. Check first that any weights fit the row."""
        path, model = variant.file or variant.init, variant.settings.model
        if path is None:
            return None
        key = {"trained": "init", "loaded": "weights"}.get(variant.origin, "predictions")
        if not path.exists():
            raise BadInputError(
                f"Row '{variant.name}': {key}: there is no file {path}. "
                "Give its path relative to the suite file."
            )
        check_size(path)  # before it is read for its digest
        contents = digest_path(path)
        if variant.run_folder:
            read_run(variant.run_folder)  # which refuses a damaged log before any work
        if not variant.has_network:
            return FileFacts(contents, model)
        if variant.onnx:
            ONNX.require()
        library = variant.model_from_file and self._state_of(ULTRALYTICS)
        asked = (
            key,
            contents,
            path.suffix,
            variant.stated,
            variant.classes,
            classes,
            library,
            variant.onnx and variant.onnx.changed(),
        )
        call = "detectors.rows:check_file", variant, classes
        try:
            facts = self.ask("files", asked, *call, model=model)
        except BadInputError as error:
            raise BadInputError(f"Row '{variant.name}': {key}: {error}") from error
        if variant.model_from_file:
            model = ModelSettings(**facts["model"])
        limits = GraphLimits(**facts["graph_limits"]) if variant.onnx else None
        return FileFacts(contents, **facts | {"model": model, "graph_limits": limits})

    def check_recipe(self, variant: Variant) -> None:
        """Refuse changes that a row's library does not know."""
        model, train = variant.settings.model, variant.settings.train
        try:
            if model.library and train.library:
                call: tuple[Any, ...] = "detectors.registry:recipe", model.library, train
                self.ask("recipes", train.changed(), *call, model=model)
        except BadInputError as error:
            raise BadInputError(f"Row '{variant.name}': {error}") from error

    def device(self, names: Sequence[str], *, afresh: bool = False) -> Device:
        """Return the first device of `--device`. Use the cached description, unless `afresh`."""
        # A program that calls us may have set torch's threads.
        threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
        machine = [
            platform.node(),
            metadata.version("torch"),
            usable_cores(),
            [os.environ.get(variable) for variable in _DEVICE_VARIABLES],
            # Linux has a new identity after each boot, and so after any change of hardware.
            [path.read_text() for path in Path("/proc/sys/kernel/random").glob("boot_id")],
        ]
        call = "inference.devices:describe_first", names, threads
        return Device(**self.ask("devices", [names, threads, machine], *call, afresh=afresh))

    def ask(
        self,
        kind: str,
        key: object,
        function: str,
        *arguments: object,
        model: ModelSettings | None = None,
        afresh: bool = False,
    ) -> Any:
        """Return the value of one of our functions: from the cache, or else from a worker.

        `model` is the one that the function builds, if any.
        """
        of_model: list[object] = []
        if model:
            model.require_allow_code()
            library = model.library and self._state_of(model.library)
            of_model = [model.changed(), library, self._model_traces.get(model)]
        compute = partial(self._call_in_worker, function, arguments, model.codes if model else ())
        return disk_cached_json(kind, [self.source, *of_model, key], compute, afresh=afresh)

    def _call_in_worker(
        self, function: str, arguments: Sequence[object], codes: Sequence[Code]
    ) -> Any:
        """Call `module:function` in a worker, which is a fresh one if the call runs `codes`."""
        from fbrt_bench.workers.worker import Worker

        if codes:
            self.close()
        worker = self._worker = self._worker or Worker()
        try:
            return worker.result(worker.submit(call_by_name, f"fbrt_bench.{function}", *arguments))
        except JobError as error:
            raise type(error)(f"{codes[0].path}: {error}") if codes else error from None
        finally:
            for update in worker.updates():
                self.display.show(update)
            if codes:
                self.close()

    @cached_property
    def _fork(self) -> Fork | None:
        """The user's own copy of Ultralytics, if that is what is installed."""
        return find_fork()

    def _state_of(self, library: Library) -> list[str | None]:
        fork = self._fork if library == ULTRALYTICS else None
        return [library.version, fork.state if fork else None]

    def _of_model(self, kind: str, function: str, model: ModelSettings, *more: int) -> Any:
        return self.ask(kind, more, function, model, *more, model=model)

    def _trace(
        self, key: list[Any], codes: Sequence[Code], function: str, *arguments: object
    ) -> dict[str, Any]:
        """Return the result of `detectors.tracing.<function>`, with digests and versions.

        A cached result is used while its files and packages are unchanged, and no file has been
        added to their directories or the code's.
        """
        paths = [code.path.absolute() for code in codes if code.path]
        key = [self.source, *key, list(map(str, paths)), str(Path.cwd())]

        def add_digests(trace: dict[str, Any]) -> dict[str, Any]:
            return trace | {
                "files": {path: digest_dependency(Path(path)) for path in trace["files"]},
                "packages": {name: get_package_version(name) for name in trace["packages"]},
            }

        def get_state(trace: dict[str, Any]) -> str:
            """Return the digest of `trace`, a result of `add_digests`, and of its directories."""
            directories = sorted({path.parent for path in (*paths, *map(Path, trace["files"]))})
            listings = [sorted(p.name for p in d.glob("[!.]*") if p.is_file()) for d in directories]
            return digest(trace, listings)

        def run_trace() -> list[Any]:
            trace = self._call_in_worker(f"detectors.tracing:{function}", arguments, codes)
            return [trace, get_state(add_digests(trace))]

        trace, state = disk_cached_json("traces", key, run_trace)
        if state == get_state(digested_trace := add_digests(trace)):
            return digested_trace
        trace, _ = disk_cached_json("traces", key, run_trace, afresh=True)
        return add_digests(trace)
