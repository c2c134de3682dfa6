"""`predict`, and opening the one trained model that it and `export` take."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from numpy.typing import ArrayLike

from fbrt_bench.api.suites import DEFAULTS, table
from fbrt_bench.data.datasets import Datasets
from fbrt_bench.data.locate import how_to_get, open_dataset
from fbrt_bench.data.split import Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import PathLike
from fbrt_bench.outputs import protect_inputs, register_inputs
from fbrt_bench.spec import layers
from fbrt_bench.spec.document import SuiteSource
from fbrt_bench.spec.expand import data_reference
from fbrt_bench.spec.onnx_input import OnnxInput, is_onnx
from fbrt_bench.spec.rows import for_onnx
from fbrt_bench.spec.run_folder import weights_in
from fbrt_bench.spec.settings import Numbering
from fbrt_bench.spec.suite import DataReference, Options, Variant, is_pickle
from fbrt_bench.store.folder import require_whole

if TYPE_CHECKING:
    from fbrt_bench.api.pictures import Predicted
    from fbrt_bench.detectors.weights import Loaded

_KEPT = 1500
_DEFAULT_CONF = 0.25


class Opened(NamedTuple):
    """A model, with its settings and any dataset that goes with it."""

    loaded: "Loaded"
    variant: Variant
    data: DataReference | None


@protect_inputs()
def predict(
    model: SuiteSource,
    *sources: PathLike | ArrayLike,
    output: PathLike | None = "predicted",
    options: Options = DEFAULTS,
    results: PathLike = "results",
    conf: float | None = None,
    draw: bool = True,
    device: str = "auto",
) -> "Predicted":
    """Detect on images, videos and folders of them. With no `output` folder, nothing is written.

    An image may be an RGB array of uint8, or a PIL image. `conf` defaults to an override of
    `eval.conf`, or else to 0.25.
    """
    from fbrt_bench.api.pictures import find_images, predict_images
    from fbrt_bench.inference.boxes import MAX_CANDIDATES
    from fbrt_bench.inference.devices import choose_device, prepare_device
    from fbrt_bench.inference.predictor import Predictor
    from fbrt_bench.models.network import Network

    folder = None if output is None else Path(output).expanduser()
    loaded, variant, data = open_model(model, options, results)
    images = find_images(sources, folder, draw=draw)
    settings = variant.settings
    if conf is None:
        is_overridden = "eval.conf" in layers.from_assignments(options.overrides)
        conf = settings.eval.conf if is_overridden else _DEFAULT_CONF
    settings = settings.model_copy(update={"eval": settings.eval.model_copy(update={"conf": conf})})
    prepare_device(chosen := choose_device(device))
    settings.speed.require(chosen.type, str(model))
    ours = type(loaded.detector) is Network
    if settings.speed.facts.lean and not ours:
        raise BadInputError(f"{model}: that runtime rewrites only our own networks. Use another.")
    # On a GPU, `lean` saves less time than its further kernels take to launch.
    lean = ours and settings.speed.runtime == "auto" and chosen.type == "cpu"
    keep = settings.eval.max_dets or (MAX_CANDIDATES if settings.eval.tile else _KEPT)
    predictor = Predictor(
        loaded.detector,
        settings,
        keep,
        chosen,
        stretched=loaded.stretched,
        runtime="lean" if lean else None,
        calibration=calibration_split(data, variant)
        if settings.speed.precision == "int8"
        else None,
    )
    return predict_images(predictor, loaded.classes, images, folder, draw=draw)


def calibration_split(data: DataReference | None, variant: Variant) -> Split:
    """Return the training images that a model is calibrated on."""
    if data is None:
        raise BadInputError("int8 is calibrated on training images. Give their dataset as --data.")
    datasets = Datasets()
    if not (split := datasets.for_training(data, variant.settings)):
        raise BadInputError(
            f"int8 is calibrated on training images. {how_to_get(datasets.dataset(data))}"
        )
    return split


def open_model(model: SuiteSource, options: Options, results: PathLike) -> Opened:
    """Load a file of weights, or the one chosen row of a suite."""
    from fbrt_bench.detectors.rows import load_row

    model_path = Path("suite" if isinstance(model, Mapping) else model).expanduser()
    path = weights_in(model_path, missing_is_run=False)
    if (
        is_pickle(path)
        or path.suffix.lower() in (".safetensors", ".npz", ".onnx")
        or (path / "config.json").exists()
    ):
        return _open_file(path, options)
    [stored] = table(model, options=options, results=results).suites
    rows = [row for row in stored.rows if row.variant.has_network]
    if len(rows) != 1:
        names = ", ".join(row.variant.name for row in rows) or "it has none"
        raise BadInputError(f"{model}: choose one model with --only ({names}).")
    variant, runs = rows[0].variant, rows[0].runs
    weights = variant.file or (runs[0].weights if runs else None)
    if not (weights and weights.exists()):
        raise BadInputError(
            f"There are no weights of {variant.name}. Use `run` first, with the same options."
        )
    require_whole(weights, None if variant.file else weights.stem)
    assumed = (
        open_dataset(stored.suite.data).classes if variant.file and not is_pickle(weights) else ()
    )
    loaded = load_row(variant, weights, assumed)
    return Opened(loaded, variant.with_file_imgsz(loaded.input_imgsz), stored.suite.data)


def _open_file(path: Path, options: Options) -> Opened:
    from fbrt_bench.detectors.rows import load_row

    if not path.exists():
        raise BadInputError(f"{path}: there is no such file.")
    register_inputs([path])
    given = layers.from_assignments(options.overrides)
    settings = layers.build(given)
    settings = settings.trusted() if options.allow_code else settings
    variant = Variant(
        name=path.name,
        family="",
        settings=settings,
        cost_imgsz=settings.eval_imgsz,
        numbering=Numbering(),
        onnx=OnnxInput() if is_onnx(path) else None,
        stated=tuple(
            key.removeprefix("model.") for key in given if key.rpartition(".")[0] == "model"
        ),
        model_known=bool(settings.model.detector or settings.model.codes),
        allow_code=options.allow_code,
    )
    data = data_reference(options.data, Path()) if options.data else None
    loaded = load_row(variant, path, open_dataset(data).classes if data else ())
    size = loaded.input_imgsz or settings.train.imgsz
    settings = layers.build(layers.from_mapping({"train.imgsz": size}, str(path)) | given)
    settings = for_onnx(settings, str(path)) if variant.onnx else settings
    return Opened(loaded, replace(variant, settings=settings), data)
