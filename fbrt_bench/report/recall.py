"""Finding the stored results that belong to a suite's rows, without running anything.

Data and files that are present are matched by their contents. Absent data is matched only by a
recognised name or by the same path.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache

from fbrt_bench.data.datasets import Datasets
from fbrt_bench.errors import BadInputError
from fbrt_bench.files import digest_path
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.runner.jobs.base import job_class, request_for
from fbrt_bench.spec.metrics import MEASURES, Measure
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.suite import DataReference, Suite, Variant
from fbrt_bench.store import manifest, migration
from fbrt_bench.store.folder import Store
from fbrt_bench.store.records import FORMAT, ManifestEntry, Predictions, Training

_STALE = (
    "Its stored accuracy is of other images or labels, or an earlier version read them differently."
)
_OTHER_HEAD = "Its stored accuracy is of its other head. To show that, set eval.head."
_AMBIGUOUS = "It has accuracy on several samples of this dataset. Choose one with --data."


@dataclass
class RowEntries:
    """The manifest entries of one row."""

    revisions: dict[str, str] = field(default_factory=dict)
    found: dict[tuple[Measure, int | None], list[ManifestEntry]] = field(default_factory=dict)
    """By measure and seed, the preferred one first."""
    note: str | None = None
    """Why stored accuracy is not shown."""


class Recall:
    """Reads the manifest for one command."""

    def __init__(
        self, store: Store, datasets: Datasets, revisions: Callable[[Variant], dict[str, str]]
    ) -> None:
        self._store, self._datasets, self._revisions = store, datasets, revisions
        self._digest = cache(digest_path)
        self._whereabouts = cache(lambda data: manifest.whereabouts(store, data))

    def size(self, suite: Suite, variant: Variant) -> dict[str, float] | None:
        """Return what a row was last counted at for a budget."""
        request = request_for("cost", variant, None, self._revisions(variant))
        entries = manifest.read(self._store, [manifest.size_request(request)])
        return next((e.size for e in entries if self._as_of(e, suite.cost_data, variant)), None)

    def rows(self, suite: Suite) -> dict[str, RowEntries]:
        """Return each row's entries, by its name."""
        rows = {variant.name: self._row(suite, variant) for variant in suite.runnable}
        _keep_to_one_dataset(rows, by_name=isinstance(suite.data, str))
        return rows

    def _row(self, suite: Suite, variant: Variant) -> RowEntries:
        row = RowEntries(self._revisions(variant))
        newest_is_stale: dict[str | None, bool] = {}  # by where the data was
        for measure in filter(variant.has, MEASURES):
            per_seed = job_class(measure).PER_SEED
            data = suite.data_behind(variant, per_seed=per_seed)
            for seed in suite.seeds_of(variant) if per_seed else [None]:
                entries = self._of_its_file(request_for(measure, variant, seed, row.revisions))
                entries = [entry for entry in entries if _has_same_imgsz(entry, variant)]
                if job_class(measure).USES_WEIGHTS and entries:
                    entries = [entry for entry in entries if _has_same_head(entry, variant)]
                    row.note = _OTHER_HEAD if per_seed and not entries else row.note
                found = []
                for entry in entries:
                    own = self._as_of(entry, data, variant.for_seed(seed))
                    found += [own] if own else []
                    if entry.splits:
                        newest_is_stale.setdefault(entry.location or entry.named, not own)
                if per_seed and not found and any(self._was_at(e, data) for e in entries):
                    row.note = _STALE
                row.found[measure, seed] = self._usable(found, variant)
        if any(entry.imgsz_from_file for found in row.found.values() for entry in found):
            for found in row.found.values():  # versions before 0.6 ignored the file's image size
                found[:] = [entry for entry in found if entry.imgsz_from_file]
        for found in row.found.values() if any(newest_is_stale.values()) else ():
            # Format 1 does not say what a cost or timing was of, so it goes with the accuracy.
            found[:] = [
                e
                for e in found
                if e.splits or e.classes or not newest_is_stale.get(e.location or e.named)
            ]
        return row

    def _of_its_file(self, request: manifest.Request) -> list[ManifestEntry]:
        entries, file = request.entries(self._store), request.file
        if not (file and entries):
            return entries
        if file.exists():
            return [entry for entry in entries if entry.loaded in (None, self._digest(file))]
        place = manifest.place_of(self._store, file)
        return [entry for entry in entries if entry.file_place in (None, place)]

    def _as_of(
        self, entry: ManifestEntry, data: DataReference, variant: Variant
    ) -> ManifestEntry | None:
        """Return the entry if it is of this data, with the data's title if that is present."""
        dataset, checked = self._datasets.find(data), bool(entry.splits)
        if dataset and entry.classes:
            return entry if entry.classes == len(dataset.classes) else None
        for role, stored in entry.splits.items():
            now = self._datasets.contents(data, variant, role)
            if any(getattr(stored, part) != value for part, value in now.items()):
                return None
            checked &= ("pictures" if stored.pictures else "digest") in now
        if checked and entry.format < FORMAT and not self._is_read_alike(entry, data, variant):
            return None
        if checked:
            return entry.model_copy(update=self._datasets.describe(data, variant))
        if isinstance(data, str):
            return entry if entry.dataset == data else None
        alike = dataset and not entry.splits and entry.dataset == dataset.name != "custom"
        return entry if alike or self._was_at(entry, data) else None

    def _is_read_alike(self, entry: ManifestEntry, data: DataReference, variant: Variant) -> bool:
        """Return whether an entry read its predictions as we do. Old versions misread some."""
        split = self._datasets.for_scoring(data, variant.settings)
        if not (split and variant.file and variant.file.exists()) or variant.has_network:
            return True
        try:
            found = read_predictions(variant.file, split, variant.numbering).detections
        except BadInputError:  # which `run` reports
            return False
        return found.contents == entry.predictions

    def _was_at(self, entry: ManifestEntry, data: DataReference) -> bool:
        if isinstance(data, str):
            return data in (entry.named, entry.dataset)
        return any(getattr(entry, key) == value for key, value in self._whereabouts(data).items())

    def _usable(self, entries: list[ManifestEntry], variant: Variant) -> list[ManifestEntry]:
        settings = variant.settings
        entries = [e for e in entries if e.runtime in (None, settings.speed.runtime)]
        entries = [e for e in entries if not e.scores or settings.eval.protocol in e.scores]
        return (len(entries) > 1 and list(filter(self._has_its_training, entries))) or entries

    def _has_its_training(self, entry: ManifestEntry) -> bool:
        """Return whether the entry's training is still stored. A merge may have replaced it."""
        made = self._store.get(Predictions, entry.predictions)
        training = made and self._store.get(Training, entry.key)
        return not (made and training) or training.weights == made.weights


def _has_same_imgsz(entry: ManifestEntry, variant: Variant) -> bool:
    """Return whether `entry` and `variant` agree on using the image size of the weights file."""
    return not entry.file_imgsz or entry.imgsz_from_file == variant.imgsz_from_file


def _has_same_head(entry: ManifestEntry, variant: Variant) -> bool:
    """Return whether `entry` is of the head that `variant` selects, if its model has two."""
    model = variant.settings.model if entry.model is None else ModelSettings(**entry.model)
    return not model.has_two_heads or migration.get_head(entry) == variant.settings.eval.head


def _keep_to_one_dataset(rows: dict[str, RowEntries], *, by_name: bool) -> None:
    """Keep the entries of one version of absent data, so that a table never mixes versions.

    The complete dataset is preferred, and then the newest. If there are samples from several paths,
    none is kept.
    """
    entries = [
        e for row in rows.values() for found in row.found.values() for e in found if e.splits
    ]
    entries.sort(key=lambda e: (all(s.complete for s in e.splits.values()), e.time), reverse=True)
    contents: dict[str, str] = {}
    kept, dropped = [], []
    for entry in entries:
        if (own := entry.contents()) | contents == contents | own:
            contents |= own
            kept.append(entry)
        else:
            dropped.append(entry)
    if not dropped:
        return
    sample = not all(split.complete for split in kept[0].splits.values())
    ambiguous = by_name and sample and any(e.location != kept[0].location for e in dropped)
    shown = set() if ambiguous else set(map(id, kept))
    for row in rows.values():
        for found in row.found.values():
            had, found[:] = bool(found), [e for e in found if id(e) in shown or not e.splits]
            if had and not found:
                row.note = _AMBIGUOUS if ambiguous else _STALE
