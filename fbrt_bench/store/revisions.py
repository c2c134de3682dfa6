"""Revisions: digests of whatever, apart from settings and data, makes a row compute differently.

A row that runs released code without dependencies has none, and its keys stay as released.
"""

from collections.abc import Mapping

from fbrt_bench.files import digest
from fbrt_bench.spec.detector_names import named_yaml
from fbrt_bench.spec.fork import Fork
from fbrt_bench.spec.libraries import ULTRALYTICS
from fbrt_bench.spec.model_yaml import ModelYaml
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store.stages import STAGE_MODULES

FORK = "fork"
"""The name of the revision of the layers and trainer in a user's own copy of Ultralytics."""

DEPENDENCIES = "dependencies"
"""The name of the revision of what `store.dependencies` tracks."""


def revised(key: str, revisions: Mapping[str, str], *names: str) -> str:
    """Return `key` combined with those of `revisions` that `names` lists, if there are any."""
    selected = {name: revisions[name] for name in names if name in revisions}
    return digest(key, selected) if selected else key


def list_edited_stages(revisions: Mapping[str, str]) -> list[str]:
    """Return the stages of this package that `revisions` marks as edited."""
    return [name for name in revisions if name in STAGE_MODULES]


def uses_ultralytics(variant: Variant) -> bool:
    """Return whether Ultralytics may build the model of `variant`."""
    return variant.model_from_file or variant.settings.model.library == ULTRALYTICS


def get_fork_revision(fork: Fork, variant: Variant) -> str:
    """Return the digest of the layers and the trainer of `fork` that `variant` uses."""
    if not (model_yaml := _get_model_yaml(variant)):
        return fork.revision(None, trains=False)
    trains = variant.trained and variant.settings.model.has_library_recipe
    return digest(model_yaml.text, fork.revision(model_yaml.layers, trains=trains))


def get_builder_digest(fork: Fork, variant: Variant) -> str:
    """Return the digest of the code of `fork` that builds and runs the model of `variant`."""
    model_yaml = _get_model_yaml(variant)
    return fork.digest_builder(model_yaml.layers if model_yaml else None)


def _get_model_yaml(variant: Variant) -> ModelYaml | None:
    """Return the YAML of a variant's model, or None if only its checkpoint has that."""
    if variant.model_from_file:
        return None
    detector = variant.settings.model.detector
    return detector if isinstance(detector, ModelYaml) else named_yaml(str(detector))
