"""A weights file as a detector, checked against the row that names it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from fbrt_bench.data.known import plain
from fbrt_bench.detectors import authors, recognition, registry
from fbrt_bench.detectors.files import Contents
from fbrt_bench.errors import BadInputError
from fbrt_bench.models.detector import Detector
from fbrt_bench.models.network import Network
from fbrt_bench.spec.code import Code
from fbrt_bench.spec.model import COARSEST_STRIDE, ModelSettings


@dataclass(frozen=True, kw_only=True)
class Loaded:
    """A detector with weights."""

    detector: Detector
    model: ModelSettings
    classes: tuple[str, ...]
    """The weights' own classes, in the order of the outputs."""
    named: bool = True
    """False if the file names no classes, so that they are assumed to be the dataset's."""
    imgsz: int | None = None
    stretched: bool = False

    @property
    def input_imgsz(self) -> int | None:
        """`imgsz`, rounded up to a size that a network takes."""
        if not self.imgsz:
            return None
        return max(2 * COARSEST_STRIDE, self.imgsz + -self.imgsz % COARSEST_STRIDE)

    def outputs_for(self, classes: Sequence[str]) -> list[int]:
        """The output of each of a dataset's classes, matched by name. Any others go unused."""
        own = [plain(name) for name in self.classes]
        exact = tuple(classes) == self.classes
        if unmatched := [name for name in classes if own.count(plain(name)) != 1 and not exact]:
            raise BadInputError(
                f"these weights detect {', '.join(self.classes)}, which does not match the "
                f"dataset's {', '.join(unmatched)}. Use the data and profile that they were "
                "trained with, or give the row `classes:`, with the dataset's names for theirs."
            )
        return list(range(len(own))) if exact else [own.index(plain(name)) for name in classes]


def load(
    path: Path,
    contents: Contents,
    model: ModelSettings,
    classes: Sequence[str] | None = None,
    assumed: Sequence[str] = (),
) -> Loaded:
    """Build `model` with a file's weights.

    `classes` renames the file's classes. If the file names no classes, it gets those of `assumed`.
    """
    if contents.model:
        check_agreement(path, contents.model, model, list(ModelSettings.model_fields))
    if classes and contents.classes and len(classes) != len(contents.classes):
        raise BadInputError(
            f"{path}: it has {len(contents.classes)} classes, and `classes` lists {len(classes)}."
        )
    if not (names := tuple(classes or contents.classes or assumed)):
        raise BadInputError(f"{path}: it names no classes. Load it in a suite, with `classes:`.")
    detector = registry.build(model, len(names))
    tensors = under_our_names(contents, detector)
    if model.library:
        recognition.restore_sppf_activations(contents.modules, getattr(detector, "inner", detector))
    _check_modules(path, contents, detector)
    _check_tensors(path, tensors, detector)
    detector.load_state_dict(tensors, strict=False)
    return Loaded(
        detector=detector.eval(),
        model=model,
        classes=names,
        named=bool(classes or contents.classes),
        imgsz=contents.imgsz,
        stretched=contents.stretched,
    )


def under_our_names(contents: Contents, detector: Detector) -> dict[str, Tensor]:
    """Return a file's tensors under the names that they have in a detector."""
    if isinstance(detector, Network):
        return authors.translate(contents.tensors, detector)
    own = detector.state_dict()
    return {k if f"inner.{k}" not in own else f"inner.{k}": v for k, v in contents.tensors.items()}


def flow(values: dict[str, object]) -> str:
    """Settings as YAML on one line."""
    return "{" + ", ".join(f"{k}: {json.dumps(v).strip(chr(34))}" for k, v in values.items()) + "}"


def check_agreement(
    path: Path, stored: ModelSettings, row: ModelSettings, keys: Sequence[str]
) -> None:
    """Refuse a row whose settings under these keys differ from those in its weights file."""
    # A user's class counts by its name, so that editing its file leaves its weights usable.
    named = (model.with_codes(lambda code: Code(code.name, "")) for model in (stored, row))
    first, second = (model.effective().model_dump(mode="json") for model in named)
    if differing := [key for key in keys if first[key] != second[key]]:
        theirs, ours = (model.model_dump(mode="json", context="shown") for model in (stored, row))
        has, wants = (flow({key: values[key] for key in differing}) for values in (theirs, ours))
        raise BadInputError(
            f"{path}: these are weights of another model. The file has {has} and the row "
            f"has {wants}. Give the row `model: {has}`, or load another file."
        )


def _check_modules(path: Path, contents: Contents, detector: Detector) -> None:
    if isinstance(detector, Network):
        found = recognition.departures(contents.modules, detector)
    else:
        found = recognition.library_departures(
            contents.modules, getattr(detector, "inner", detector)
        )
    if departure := next(found, None):
        raise BadInputError(
            f"{path}: this is a changed or unknown network: {departure}. Its weights would give "
            "wrong boxes here. Score its own output with `predictions:`."
        )


def _check_tensors(path: Path, tensors: dict[str, Tensor], detector: Detector) -> None:
    expected = detector.state_dict()
    problems = [f"{name} is not in the row's model" for name in tensors if name not in expected]
    for name, tensor in expected.items():
        if name in tensors and tensors[name].shape != tensor.shape:
            shapes = f"{tuple(tensors[name].shape)} in the file and {tuple(tensor.shape)}"
            problems.append(f"{name} is {shapes} in the row's model")
        elif name not in tensors and tensor.is_floating_point():
            problems.append(f"{name} is not in the file")
    if problems:
        raise BadInputError(
            f"{path}: these are weights of another model: {problems[0]} ({len(problems)} tensors "
            "differ). Set the row's `model` to the one that was trained, on the same classes; "
            "the authors' own weights need `fcm_projection: true`."
        )
    check_finite(path, tensors)


def check_finite(path: Path, tensors: dict[str, Tensor]) -> None:
    """Refuse the weights of a training that diverged."""
    if broken := next((name for name in tensors if not tensors[name].isfinite().all()), None):
        raise BadInputError(f"{path}: {broken} holds NaN or infinity. Load an earlier checkpoint.")
