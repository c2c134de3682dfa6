"""The base class of jobs. A new measure subclasses `Job`, and registers in `spec/metrics.py`."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from fbrt_bench.spec.execution import Step
from fbrt_bench.spec.metrics import MEASURES, Measure
from fbrt_bench.spec.suite import Variant
from fbrt_bench.store import keys
from fbrt_bench.store.folder import Store
from fbrt_bench.store.manifest import Request
from fbrt_bench.store.records import Device, Record
from fbrt_bench.store.revisions import DEPENDENCIES, FORK

if TYPE_CHECKING:
    from fbrt_bench.data.split import Split
    from fbrt_bench.inputs import Inputs
    from fbrt_bench.runner.executors.in_worker import WorkerContext
    from fbrt_bench.runner.plan import Plan, RowPlan


@dataclass(frozen=True, kw_only=True)
class JobContext:
    """Where a command's records are, and what its jobs are planned for."""

    store: Store
    trainings: Store
    """Where trainings and their weights are kept. Only the gate uses a separate store for them."""
    device: Device
    source: str
    """The digest of our own source when the jobs were planned."""
    may_train: bool = True


@dataclass(frozen=True)
class Unreplayable:
    """The outcome of a job that has to go on eagerly, in a fresh process."""

    cause: str


@dataclass(frozen=True, eq=False)
class Job(ABC):
    """One piece of work for a row. A job holds all its inputs, so any process can run it."""

    row: "RowPlan"

    RECORD: ClassVar[type[Record]]
    VERB: ClassVar = "measure"
    """The verb that a dry run prints for the job."""
    STAGES: ClassVar[Sequence[str]] = ("network",)
    """The stages whose revisions its result depends on."""
    USES_WEIGHTS: ClassVar = False
    PER_SEED: ClassVar = False
    """Whether it is done for each seed, on the data behind accuracy."""
    ALONE: ClassVar = False
    """Whether it comes after all other jobs, on the first device."""

    @property
    @abstractmethod
    def key(self) -> str:
        """Return the digest of everything that determines the result. Equal keys run only once."""

    @abstractmethod
    def run(self, context: JobContext, worker: "WorkerContext") -> None:
        """Do the work and store its record."""

    @classmethod
    def for_plan(cls, plan: "Plan") -> Iterator[tuple["RowPlan", int | None, "Job"]]:
        """Yield each row and seed that has this measure, with the job that gives it."""
        return ((row, None, cls(row)) for row in plan.rows if row.variant.has("cost"))

    @classmethod
    def asked(cls, variant: Variant, seed: int | None) -> list[object]:
        """Return the settings that decide a row's result, beside its model."""
        if not (tiling := keys.tiling(settings := variant.settings)):
            return [variant.cost_imgsz]
        return [
            variant.cost_imgsz,
            tiling,
            settings.eval.split,
            settings.train.split,
            settings.train.holdout,
        ]

    @property
    def label(self) -> str:
        """The job as messages name it."""
        return f"The {self.RECORD.FOLDER} of {self.row.variant.name}"

    @property
    def rows(self) -> Sequence["RowPlan"]:
        """The rows whose networks it builds."""
        return [self.row]

    def needs(self) -> Sequence["Job"]:
        """The jobs that must be done first."""
        return ()

    def may_change_after(self, keys: Collection[str]) -> bool:
        """For a job that runs `ALONE`, return whether it may be needed once these jobs are done."""
        return False

    def images(self) -> Sequence[tuple["Split", int]]:
        """The splits whose images it reads, each with their size."""
        return ()

    def progress(self) -> tuple[str, int, int]:
        """Return the progress bar's text and steps, and the pixels that one step processes."""
        return f"{self.row.variant.name}: {self.RECORD.FOLDER}", 1, 0

    def gflops_of_a_step(self, inputs: "Inputs") -> float:
        """Return about what one step of its progress bar costs."""
        model, pixels = self.row.variant.settings.model, self.progress()[2]
        return pixels and pixels * inputs.size(model, self.row.classes, 64)["gflops"] / 64**2

    def tries_graphs(self, step: Step) -> bool:
        """Whether it uses graphs or a compiler under this step, and could also do without."""
        return False

    def check(self, context: JobContext) -> None:  # noqa: B027
        """Refuse the job, before any job starts, if the device cannot run it."""

    def is_stored(self, context: JobContext) -> bool:
        """Whether its result is there."""
        record = context.store.get(self.RECORD, self.key)
        return bool(record and not record.outdated)

    def is_done(self, context: JobContext) -> bool:
        """Whether its result is there, and `--force` has not asked for it again."""
        return self.is_stored(context) and not context.store.redo_path(self.key).exists()

    def entry(self, context: JobContext, row: "RowPlan") -> dict[str, Any]:
        """Return the fields of the manifest entry that leads from a row to the result."""
        return {"key": self.key, **row.data}


def job_class(measure: Measure) -> type[Job]:
    """Import the class that is registered for a measure."""
    found: type[Job] = pkgutil.resolve_name(MEASURES[measure])
    return found


def request_for(
    measure: Measure, variant: Variant, seed: int | None, revisions: Mapping[str, str]
) -> Request:
    """Return the manifest request for a row's measure."""
    kind, variant = job_class(measure), variant.without_file_imgsz()
    if variant.paths:  # a file's results are the same alone and in any list
        variant, seed = variant.for_seed(seed), None
    model = {} if variant.model_from_file else variant.settings.model.changed()
    own = {
        name: revisions[name] for name in (*kind.STAGES, FORK, DEPENDENCIES) if name in revisions
    }
    parts = [measure, model, *kind.asked(variant, seed)]
    return Request(variant, parts, own, uses_weights=kind.USES_WEIGHTS)
