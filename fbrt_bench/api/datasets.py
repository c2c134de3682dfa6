"""The commands that take a dataset in place of a suite. None of them imports torch."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from pydantic import ValidationError

from fbrt_bench.data import locate
from fbrt_bench.data.datasets import describe as describe_data
from fbrt_bench.data.known import KNOWN
from fbrt_bench.data.official import identify
from fbrt_bench.data.problems import summarize_warnings
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import PathLike
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.report.inspection import DataReport
from fbrt_bench.report.scores import ScoreReport
from fbrt_bench.scoring.bootstrap import Bootstrap
from fbrt_bench.scoring.breakdown import diagnose
from fbrt_bench.scoring.protocols import scorers
from fbrt_bench.spec.expand import data_reference
from fbrt_bench.spec.problems import describe, first_problem
from fbrt_bench.spec.settings import EvalSettings, Numbering
from fbrt_bench.spec.suite import as_sequence


def score(
    data: PathLike,
    predictions: PathLike,
    *,
    split: str | None = None,
    protocols: Sequence[str] = (),
    max_dets: int | None = None,
    evaluator: str = "builtin",
    class_ids: str | None = None,
    image_ids: str | None = None,
    errors: bool = False,
) -> ScoreReport:
    """Score any detector's output, by default under every protocol that applies.

    With `errors`, also find what each kind of error costs, and the confusion matrix.
    """
    given = {"max_dets": max_dets, "evaluator": evaluator}
    settings, numbering = parse_scoring(given, class_ids, image_ids)
    (dataset, truth), path = open_scored(data, split), Path(predictions).expanduser()
    found, notes = read_predictions(path, truth, numbering)
    wanted = [protocol.lower() for protocol in as_sequence(protocols)]
    required = [*wanted, "coco"] if errors else wanted
    applying = scorers(dataset, truth, settings, required, classless=found.classless)
    chosen = {name: applying[name] for name in wanted or applying}
    scores = {
        name: scorer.score_fully(truth, found, Bootstrap()) for name, scorer in chosen.items()
    }
    diagnostics = None
    if errors and (cap := applying["coco"].max_dets):
        coco = scores.get("coco") or applying["coco"].score_fully(truth, found, Bootstrap())
        diagnostics = diagnose(truth, found, cap, coco.threshold)
    described = describe_data(dataset, {"eval": truth}, pictures=False)
    return ScoreReport(
        name=path.resolve().name,
        dataset=described["title"],
        split=described["splits"]["eval"],
        detections=len(found),
        min_score=found.min_score,
        scores=scores,
        caps={name: scorer.max_dets for name, scorer in chosen.items()},
        notes=[*summarize_warnings(dataset.notes), *truth.notes(scored=True), *notes],
        diagnostics=diagnostics,
    )


def parse_scoring(
    settings: Mapping[str, object], class_ids: str | None, image_ids: str | None
) -> tuple[EvalSettings, Numbering]:
    """Check the options that score a file. An error names the option."""
    try:
        numbering = Numbering.model_validate({"class_ids": class_ids, "image_ids": image_ids})
        return EvalSettings.model_validate(settings), numbering
    except ValidationError as error:
        problem = first_problem(error)
        problem["loc"] = (f"--{problem['loc'][0]}".replace("_", "-"),)
        raise BadInputError(describe(problem)) from error


def open_scored(data: PathLike, split: str | None) -> tuple[Dataset, Split]:
    """Open a dataset, and the split that a file of predictions is scored on."""
    dataset = _open(data)
    held_out = [name for name in dataset.readers if not name.startswith("train")]
    only_one = held_out[0] if len(held_out) == 1 else None
    return dataset, dataset.read_split(
        split or dataset.chosen_split or only_one or dataset.eval_split
    )


def check_data(
    data: PathLike,
    *,
    splits: Sequence[str] = (),
    imgsz: int = 640,
    contact_sheet: PathLike | None = None,
) -> DataReport:
    """Validate a dataset and take its statistics: of every split, or of the one that `data` is."""
    from fbrt_bench.data.inspection import inspect_split

    if contact_sheet is not None:
        from fbrt_bench.report.figures.canvas import check_figure_name, save_figure

        check_figure_name(Path(contact_sheet).expanduser())
    dataset = _open(data)
    names = as_sequence(splits) or (
        [dataset.chosen_split] if dataset.chosen_split else list(dataset.readers)
    )
    read = [dataset.read_unchecked(name) for name in names]
    if contact_sheet is not None:
        from fbrt_bench.report.figures.contact_sheet import draw_contact_sheet

        save_figure(partial(draw_contact_sheet, read), Path(contact_sheet).expanduser())
    dataset = identify(dataset, read)
    trained = next((split for split in read if split.name == dataset.train_split), None)

    def compared_with(split: Split) -> Split | None:
        """Return the split to search for copies. `trainval` contains `train` and `val` anyway."""
        within = split.name in ("train", "val", "trainval")
        joined = within and "trainval" in (split.name, dataset.train_split)
        return None if split is trained or joined else trained

    found = {s.name: inspect_split(dataset, s, imgsz, compared_with(s)) for s in read}
    return DataReport(
        name=dataset.name, title=dataset.title, imgsz=imgsz, splits=found, notes=dataset.notes
    )


def use_data(path: PathLike) -> str:
    """Remember where a known dataset is, and return the name that now finds it."""
    location = Path(path).expanduser()
    dataset = locate.open_dataset(location)
    if dataset.name not in KNOWN:
        raise BadInputError(
            f"{location}: only {', '.join(KNOWN)} are known by name, and this dataset is not one "
            "of them. Put its path in the suite, as `data:`."
        )
    current = locate.find_dataset(dataset.name)
    if current and current.location and _is_official(current) and not _is_official(dataset):
        raise BadInputError(
            f"{location}: this has the layout or the classes of {KNOWN[dataset.name].title}, but "
            f"not its images and labels. So `{dataset.name}` still refers to {current.location}. "
            "Put this path in the suite, as `data:`."
        )
    locate.remember_location(dataset.name, location)
    return dataset.name


def _is_official(dataset: Dataset) -> bool:
    """Return whether every split of `dataset` is the official one, or a sample of it."""
    splits = [dataset.read_unchecked(name) for name in dataset.readers]
    return identify(dataset, splits).name == dataset.name


def _open(data: PathLike) -> Dataset:
    dataset = locate.open_dataset(
        data_reference(data if isinstance(data, str) else Path(data), Path())
    )
    if not dataset.readers:
        raise BadInputError(locate.how_to_get(dataset))
    return dataset
