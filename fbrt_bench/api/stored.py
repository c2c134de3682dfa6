"""Going from a table's rows back to their labels and their stored predictions."""

from fbrt_bench.data.datasets import Datasets
from fbrt_bench.data.locate import how_to_get
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import BadInputError, suggest
from fbrt_bench.predictions.arrays import read_stored
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.report.figures import basis
from fbrt_bench.report.results import Results, RowResult, SeedResult
from fbrt_bench.scoring.detections import Detections
from fbrt_bench.store.folder import Store


def two_rows(results: Results, variant: str | None) -> tuple[RowResult, RowResult]:
    """Return the baseline or else the first scored row, and the named one or else the last."""
    scored = {row.variant.name: row for row in results.rows if row.runs}
    base = results.suite.baseline or next((name for name in scored if name != variant), None)
    others = [name for name in scored if name != base]
    if base not in scored or not others:
        raise basis.nothing_stored([results], "both its own accuracy and a baseline's beside it")
    if variant is not None and variant not in others:
        hint = suggest(variant, others)
        raise BadInputError(f"--variant {variant}: name a scored row other than {base}. {hint}")
    return scored[base], scored[variant or others[-1]]


def scored_split(results: Results, row: RowResult) -> tuple[Dataset, Split]:
    """Return the data that a row was scored on."""
    datasets = Datasets()
    dataset = datasets.dataset(results.suite.data)
    if not (split := datasets.for_scoring(results.suite.data, row.variant.settings)):
        raise BadInputError(f"This needs the dataset. {how_to_get(dataset)}")
    return dataset, split


def detections_of(row: RowResult, run: SeedResult, split: Split, store: Store) -> Detections:
    """Return the predictions behind one seed's scores."""
    variant, key = row.variant.for_seed(run.seed), run.entry.predictions
    if variant.file and not variant.has_network and variant.file.exists():
        return read_predictions(variant.file, split, variant.numbering).detections
    if not (key and store.arrays_path(key).exists()):
        raise BadInputError(
            f"{store.root} has no predictions of {variant.name}. Use `run` where its weights are."
        )
    return read_stored(store.arrays_path(key))[0]
