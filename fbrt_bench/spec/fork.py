"""Noticing that the installed Ultralytics is a user's own copy, whose edits change results."""

import base64
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from importlib import metadata
from pathlib import Path

from fbrt_bench.files import digest, disk_cached_json, file_state
from fbrt_bench.spec.code_digest import digest_class, digest_module, find_reachable_statements
from fbrt_bench.spec.code_sources import MAIN, SourceFile, read_source
from fbrt_bench.spec.fork_builder import BUILDER_NAMES, remove_unused_layers
from fbrt_bench.spec.libraries import ULTRALYTICS

_TRAINER = (
    *("utils/loss.py", "utils/tal.py", "utils/metrics.py", "data/augment.py", "engine/trainer.py"),
    *("models/yolo/detect/train.py", "models/utils/loss.py", "models/utils/ops.py"),
)
_BUILDER_UTILITIES = ("utils/ops.py", "utils/tal.py", "utils/torch_utils.py")
_TASKS = "ultralytics.nn.tasks"
_WITHOUT_LAYERS = (
    *("cfg/", "data/", "engine/", "hub/", "models/", "optim/", "solutions/", "trackers/", "utils/"),
    *("nn/autobackend", "nn/backends/", "__init__"),
)


@dataclass(frozen=True)
class Fork:
    """The files of an Ultralytics that is not as a package index published it."""

    folder: Path
    layers: Sequence[Path]
    """The files that can define layers."""
    others: Sequence[Path]
    """Those of its trainer and of its builder's utilities, and its models' YAMLs."""

    @cached_property
    def state(self) -> str:
        """Changes with any of those files."""
        return digest([(str(path), file_state(path)) for path in (*self.layers, *self.others)])

    def revision(self, layers: Sequence[str] | None, *, trains: bool) -> str:
        """Name the code that some layers reach, or that any do, and the trainer's if it `trains`.

        So a layer that is added to the fork leaves the results of other models valid.
        """
        names = layers and sorted({name for name in layers if "." not in name})

        def compute() -> str:
            files = [self.folder / name for name in _TRAINER if trains]
            trainer = [digest_module(read_source(path).text) for path in files if path.exists()]
            return digest(self._digest_layers(names), trainer)

        return str(disk_cached_json("forks", [self.state, names, trains], compute))

    @property
    def builder_files(self) -> list[Path]:
        """The files that `digest_builder` reads."""
        utilities = (self.folder / name for name in _BUILDER_UTILITIES)
        return [*self.layers, *filter(Path.exists, utilities)]

    def digest_builder(self, layers: Sequence[str] | None) -> str:
        """Return the digest of the code that builds and runs a model of `layers`, or of any."""
        names = layers and sorted(set(layers))
        key = [self.state, "builder", names]
        return str(disk_cached_json("forks", key, lambda: self._digest_builder(names)))

    def _digest_builder(self, layers: Sequence[str] | None) -> str:
        sources = {self._module(path): read_source(path) for path in self.builder_files}
        tasks = sources.pop(_TASKS)
        if layers:
            text = "\n".join(source.text for source in sources.values())
            defined = set(re.findall(r"(?m)^class (\w+)", text))
            sources[MAIN] = SourceFile(self.folder / "layers.py", f"from {_TASKS} import *")
            roots: list[tuple[str, ...]] = [(MAIN, layer) for layer in layers]
            by_layers = find_reachable_statements(
                sources | {_TASKS: tasks}, roots, follow_reflection=False
            )
            # The builder also tests for the base classes and the submodules of the model's layers.
            used = {name for found in by_layers.values() for s in found for name in s.binds}
            tasks = tasks._replace(text=remove_unused_layers(tasks.text, defined - used))
        roots = [(*_TASKS.split("."), name) for name in BUILDER_NAMES]
        reachable = find_reachable_statements(
            sources | {_TASKS: tasks}, roots, follow_reflection=False
        )
        # Imports and `__all__` change whenever a layer is added.
        return digest([s.digest for found in reachable.values() for s in found if not s.is_import])

    def _digest_layers(self, names: Sequence[str] | None) -> list[str]:
        sources = {self._module(path): read_source(path) for path in self.layers}
        whole = "\n".join(source.text for source in sources.values())
        defined = set(re.findall(r"(?m)^(?:class|def) (\w+)", whole))
        if not names or not defined.issuperset(names):
            return sorted(digest_module(source.text) for source in sources.values())
        # A context manager there touches `sys.modules`, which would make every definition count.
        tasks = sources["ultralytics.nn.tasks"]
        text = re.sub(r"(?m)^@contextlib\.contextmanager\n", "", tasks.text)
        sources["ultralytics.nn.tasks"] = tasks._replace(text=text)
        sources[MAIN] = SourceFile(self.folder / "layers.py", "from ultralytics.nn.tasks import *")
        return [digest_class(name, sources) for name in names]

    def _module(self, path: Path) -> str:
        parts = path.relative_to(self.folder).with_suffix("").parts
        return ".".join([ULTRALYTICS.module, *parts]).removesuffix(".__init__")


def find_fork() -> Fork | None:
    """Return the installed Ultralytics, unless it is absent or as it was published."""
    if not (folder := ULTRALYTICS.folder):
        return None
    named = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*.py"))}
    layers = [path for name, path in named.items() if not name.startswith(_WITHOUT_LAYERS)]
    others = [named[name] for name in (*_TRAINER, *_BUILDER_UTILITIES) if name in named]
    others += sorted(folder.glob("cfg/models/**/*.yaml"))
    records = [record for d in ULTRALYTICS.distributions if (record := _published_record(d))]
    if any(all(_recorded(path, folder) in r for path in (*layers, *others)) for r in records):
        return None
    return Fork(folder, layers, others)


def _published_record(distribution: metadata.Distribution) -> str | None:
    """The list of a distribution's files, unless pip built it from a folder or a repository."""
    by_conda = (distribution.read_text("INSTALLER") or "").strip() == "conda"
    built_here = distribution.read_text("direct_url.json") and not by_conda
    return None if built_here else distribution.read_text("RECORD")


def _recorded(path: Path, folder: Path) -> str:
    """A file as that list would give it."""
    checksum = base64.urlsafe_b64encode(hashlib.sha256(path.read_bytes()).digest()).rstrip(b"=")
    return f"{path.relative_to(folder.parent).as_posix()},sha256={checksum.decode()},"
