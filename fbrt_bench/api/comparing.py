"""`compare`: two rows of a suite, or two files of predictions."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from fbrt_bench.api.datasets import open_scored, parse_scoring
from fbrt_bench.api.stored import detections_of, scored_split
from fbrt_bench.api.suites import DEFAULTS, table
from fbrt_bench.data.datasets import describe
from fbrt_bench.data.groups import group_images
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.files import PathLike
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.report.comparison import Comparison, Side
from fbrt_bench.report.condition_text import describe_cap, describe_score_cut, describe_split
from fbrt_bench.report.figures import basis
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.scoring import coco
from fbrt_bench.scoring.bootstrap import Draws
from fbrt_bench.scoring.breakdown import break_down
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.scoring.protocols import scorers
from fbrt_bench.spec.document import SuiteSource
from fbrt_bench.spec.settings import EvalSettings
from fbrt_bench.spec.suite import Options
from fbrt_bench.store.folder import Store


class _Predictions(NamedTuple):
    """One side of a comparison."""

    by_seed: Mapping[int | None, Detections]
    settings: EvalSettings


def compare(
    suite: SuiteSource,
    a: str,
    b: str,
    *,
    options: Options = DEFAULTS,
    results: PathLike = "results",
) -> Comparison:
    """Say where the row `b` of a suite differs from the row `a`, from their stored predictions."""
    [stored] = table(suite, options=options, results=results).suites
    rows = {row.variant.name: row for row in stored.rows if not row.variant.cited}
    for name in (a, b):
        if name not in rows:
            raise BadInputError(f"{stored.suite.name} has no row '{name}'. {suggest(name, rows)}")
        if not rows[name].runs:
            raise BadInputError(
                f"{name} has no stored accuracy. Use `run` first, with the same options."
            )
    return compare_rows(stored, Store(results), rows[a], rows[b])


def compare_rows(results: Results, store: Store, a: RowResult, b: RowResult) -> Comparison:
    """Compare two scored rows."""
    if a is b:
        raise BadInputError(f"Both rows are {a.variant.name}. Name two different ones.")
    if a.labels != b.labels:
        raise BadInputError(
            f"{a.variant.name} and {b.variant.name} are scored on different splits."
        )
    dataset, split = scored_split(results, a)
    sides = {
        row.variant.name: _Predictions(
            {run.seed: detections_of(row, run, split, store) for run in row.runs},
            row.variant.settings.eval,
        )
        for row in (a, b)
    }
    about = basis.describe_accuracy([results], [a, b])
    paired = a.variant.trained and b.variant.trained
    return _compare(dataset, split, sides, about, paired=paired)


def compare_files(
    data: PathLike,
    a: PathLike,
    b: PathLike,
    *,
    split: str | None = None,
    max_dets: int | None = None,
    group_by: str = "auto",
    class_ids: str | None = None,
    image_ids: str | None = None,
) -> Comparison:
    """Say where the predictions `b` differ from the predictions `a`."""
    settings, numbering = parse_scoring(
        {"max_dets": max_dets, "group_by": group_by}, class_ids, image_ids
    )
    dataset, truth = open_scored(data, split)
    paths = [Path(path).expanduser() for path in (a, b)]
    read = [read_predictions(path, truth, numbering) for path in paths]
    names = [path.resolve().name for path in paths]
    names = names if names[0] != names[1] else list(map(str, paths))
    if names[0] == names[1]:
        raise BadInputError(f"Both files are {names[0]}. Name two different ones.")
    facts = describe(dataset, {"eval": truth}, pictures=False)
    about = basis.sentences(
        f"Scored on {facts['title']}, {describe_split(facts['splits']['eval'])}.",
        *(
            describe_score_cut(one.detections.min_score, n)
            for n, one in zip(names, read, strict=True)
        ),
    )
    sides = {
        n: _Predictions({None: one.detections}, settings)
        for n, one in zip(names, read, strict=True)
    }
    notes = [note for one in read for note in one.notes]
    return _compare(dataset, truth, sides, about, paired=False, notes=notes)


def _compare(
    dataset: Dataset,
    split: Split,
    sides: Mapping[str, _Predictions],
    about: str,
    *,
    paired: bool,
    notes: list[str] | None = None,
) -> Comparison:
    classless = any(found.classless for side in sides.values() for found in side.by_seed.values())
    protocol = "aitod" if "aitod" in dataset.protocols else "coco"
    caps: dict[str, int] = {}
    for name, side in sides.items():
        scorer = scorers(dataset, split, side.settings, [protocol], classless=classless)[protocol]
        assert scorer.max_dets
        caps[name] = scorer.max_dets
    scoring = describe_cap(protocol, max(caps.values()))
    if len(set(caps.values())) > 1:
        scoring = ", and ".join(
            f"{describe_cap(protocol, cap)} for {name}" for name, cap in caps.items()
        )
    groups = group_images(dataset, split, next(iter(sides.values())).settings.group_by)
    sizes, draws = (
        coco.AITOD_SIZES if protocol == "aitod" else coco.COCO_SIZES,
        Draws(groups.of_image),
    )
    first, second = (
        Side(
            name,
            {
                seed: break_down(split, one, caps[name], sizes, draws)
                for seed, one in side.by_seed.items()
            },
        )
        for name, side in sides.items()
    )
    return Comparison(
        sides=(first, second),
        paired=paired,
        about=f"{about} Protocol {protocol}, {scoring}.",
        unit=groups.unit,
        stems=split.stems,
        notes=notes or (),
    )
