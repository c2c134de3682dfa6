"""The version of each stage: a hash of the syntax trees of the code that a variant uses.

A stage whose code is that of the release has no revision, so its keys stay as released. Comments,
docstrings and formatting are not in a syntax tree.
"""

import json
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache, cached_property
from importlib.util import decode_source
from pathlib import Path
from typing import Any

from fbrt_bench.files import digest, disk_cached_json
from fbrt_bench.spec.code_digest import digest_module, find_reachable_statements, list_statements
from fbrt_bench.spec.code_sources import SourceFile
from fbrt_bench.spec.slots import BUILT_IN
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store.stages import (
    COMPONENT_MODULES,
    STAGE_MODULES,
    UNSTAGED_MODULES,
    CodeUsage,
    get_code_usage,
)

RELEASED_FILE = Path(__file__).with_name("released.json")
"""The hashes of the released code. `nox -s release` writes it."""

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
_STAGED_MODULES = frozenset(module for modules in STAGE_MODULES.values() for module in modules)


def read_package_sources() -> dict[str, SourceFile]:
    """Return every module of the package as it is on disk, by its name within the package."""
    return {
        ".".join(path.relative_to(_PACKAGE_DIRECTORY).with_suffix("").parts): _read_module(path)
        for path in sorted(_PACKAGE_DIRECTORY.rglob("[!.]*.py"))
    }


def get_import_name(module: str) -> str:
    """Return the name under which Python imports `module`, a name within the package."""
    return f"fbrt_bench.{module}".removesuffix(".__init__")


def is_unstaged(module: str) -> bool:
    """Return whether `module` is listed as belonging to no stage."""
    return any(fnmatchcase(module, pattern) for pattern in UNSTAGED_MODULES)


@cache
def read_release() -> dict[str, Any]:
    """Return the contents of `RELEASED_FILE`."""
    return dict(json.loads(RELEASED_FILE.read_bytes()))


@cache
def get_data_version() -> str:
    """Return the version of the `data` stage, for the keys of caches that hold decoded images."""
    paths = (f"{module.replace('.', '/')}.py" for module in STAGE_MODULES["data"])
    texts = [_read_module(_PACKAGE_DIRECTORY / path).text for path in paths]
    return str(disk_cached_json("versions", texts, lambda: digest(*map(digest_module, texts))))


def _read_module(path: Path) -> SourceFile:
    return SourceFile(path, decode_source(path.read_bytes()))


class CodeVersion:
    """One state of the package's source, compared with the release."""

    def __init__(self, sources: Mapping[str, SourceFile]) -> None:
        self.source_digest = digest({module: source.text for module, source in sources.items()})
        """Changes with any character of any module."""
        self._sources = {
            module: source
            for module, source in sources.items()
            if module in _STAGED_MODULES or not is_unstaged(module)
        }
        self._revisions: dict[CodeUsage, dict[str, str]] = {}

    def get_revisions(self, variant: Variant) -> dict[str, str]:
        """Return the version of each stage in which `variant` uses code that is not released."""
        if self.is_released:
            return {}
        if (usage := get_code_usage(variant)) not in self._revisions:
            key = self.source_digest, read_release(), usage
            self._revisions[usage] = disk_cached_json(
                "versions", key, lambda: self._compute_revisions(usage)
            )
        return dict(self._revisions[usage])

    @cached_property
    def is_released(self) -> bool:
        """Whether the syntax tree of every module that belongs to a stage is the release's."""
        return all(read_release()[name] == hashes for name, hashes in self.hashes.items())

    @cached_property
    def hashes(self) -> dict[str, Any]:
        """The hashes that `RELEASED_FILE` holds for this source."""
        return dict(disk_cached_json("versions", self.source_digest, self._compute_hashes))

    def _compute_hashes(self) -> dict[str, Any]:
        modules, definitions = {}, {}
        for module, source in self._sources.items():
            statements = list_statements(get_import_name(module), source)
            if self._is_component_module(module):
                definitions[module] = [statement.digest for statement in statements]
                statements = tuple(statement for statement in statements if statement.acts)
            modules[module] = digest([statement.digest for statement in statements])
        components = {
            f"{slot}.{name}": digest(
                built_in.builder, {key: option.default for key, option in built_in.options.items()}
            )
            for slot, built_ins in BUILT_IN.items()
            for name, built_in in built_ins.items()
        }
        return {"modules": modules, "definitions": definitions, "components": components}

    def _is_component_module(self, module: str) -> bool:
        """Return whether `module` counts by definition, as a module that a user added does."""
        return module in COMPONENT_MODULES or module not in _STAGED_MODULES

    def _compute_revisions(self, usage: CodeUsage) -> dict[str, str]:
        release, hashes = read_release(), self.hashes
        used_hashes: dict[str, dict[str, object]] = {stage: {} for stage in usage.stages}
        edited_stages = set()
        for module, definitions in self._find_used_definitions(usage).items():
            # A module that a user added counts in the network, on which all other stages depend.
            stages = [s for s, modules in STAGE_MODULES.items() if module in modules] or ["network"]
            is_edited = hashes["modules"][module] != release["modules"].get(module)
            is_edited |= not set(definitions) <= set(release["definitions"].get(module, ()))
            for stage in used_hashes.keys() & stages:
                used_hashes[stage][module] = hashes["modules"][module], definitions
                if is_edited:
                    edited_stages.add(stage)
        for slot, name in usage.components:
            stage, key = "training" if slot == "box_loss" else "network", f"{slot}.{name}"
            used_hashes[stage][key] = hashes["components"][key]
            if hashes["components"][key] != release["components"].get(key):
                edited_stages.add(stage)
        return {s: digest(used_hashes[s]) for s in usage.stages if s in edited_stages}

    def _find_used_definitions(self, usage: CodeUsage) -> dict[str, list[str]]:
        """Map each module that `usage` reaches to the hashes of its reached definitions.

        The list is empty for a module that counts as a whole.
        """
        in_stages = {module for stage in usage.stages for module in STAGE_MODULES[stage]}
        whole_modules = in_stages - COMPONENT_MODULES - set(usage.excluded)
        sources = {
            module: source
            for module, source in self._sources.items()
            if module in whole_modules or self._is_component_module(module)
        }
        builders = (BUILT_IN[slot][name].builder for slot, name in usage.components)
        roots = [*usage.imported, *(get_import_name(f"models.{b}") for b in builders)]
        reachable = find_reachable_statements(
            {get_import_name(module): source for module, source in sources.items()},
            [tuple(root.replace(":", ".").split(".")) for root in roots],
            entry_modules={get_import_name(module) for module in whole_modules},
            excluded={get_import_name(name) for name in usage.excluded},
            follow_reflection=False,
        )
        statements = {module: reachable[get_import_name(module)] for module in sources}
        return {
            module: [] if module in whole_modules else [s.digest for s in statements[module]]
            for module in sources
            if statements[module] or module in _STAGED_MODULES
        }
