"""Planning a suite: reading and checking its inputs, and listing the jobs that it asks for."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from fbrt_bench.data.locate import how_to_get
from fbrt_bench.data.problems import summarize_warnings
from fbrt_bench.data.split import Dataset, Split
from fbrt_bench.errors import BadInputError, MissingError
from fbrt_bench.files import digest
from fbrt_bench.inputs import FileFacts, Inputs
from fbrt_bench.predictions.files import read_predictions
from fbrt_bench.runner.jobs.base import Job, JobContext, job_class, request_for
from fbrt_bench.runner.run import Run
from fbrt_bench.spec.effectiveness import check_against_file
from fbrt_bench.spec.metrics import Measure
from fbrt_bench.spec.suite import Suite, Variant
from fbrt_bench.store import job_status, keys, manifest
from fbrt_bench.store.records import Device
from fbrt_bench.store.revisions import DEPENDENCIES, FORK, revised


@dataclass(frozen=True, kw_only=True, eq=False)
class RowPlan:
    """A row, with its network as cost and speed see it."""

    variant: Variant
    dataset_classes: int
    classes: int
    """Those of the dataset, and any further ones that the row's weights have."""
    structure: str
    revisions: dict[str, str]
    dependency_files: Mapping[Path, str]
    """The digest of each file that the user's code in the row reads."""
    file: FileFacts | None
    data: dict[str, Any]
    """What a manifest entry says of the data behind its cost."""
    tiled_split: Split | None = None
    """With tiles: the images whose sizes decide its cost."""

    @cached_property
    def workload(self) -> str:
        """Names its structure, with any tiles that an image is cut into."""
        if not self.tiled_split:
            return self.structure
        return digest(
            self.structure, keys.tiling(self.variant.settings), self.tiled_split.pictures.digest
        )


@dataclass(frozen=True, eq=False)
class Target:
    """One figure that a suite asks for, and the job that gives it."""

    measure: Measure
    row: RowPlan
    seed: int | None
    job: Job
    request: str
    """The manifest's name for it."""
    entry: dict[str, Any]
    """The fields of its manifest entry that do not come from the job."""
    status_paths: list[Path]


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan:
    """Everything that a suite asks for."""

    suite: Suite
    measures: Collection[Measure]
    context: JobContext
    inputs: Inputs
    unavailable: dict[str, str] = field(default_factory=dict)
    """Installation advice, by the name of each row whose library is missing."""
    planned_runs: dict[RowPlan, list[Run]] = field(default_factory=dict)

    @cached_property
    def dataset(self) -> Dataset:
        """The dataset behind accuracy."""
        return self.inputs.datasets.dataset(self.suite.data)

    @cached_property
    def rows(self) -> list[RowPlan]:
        """The rows that can be measured here."""
        rows = []
        for variant in self.suite.runnable:
            try:
                rows.append(self._plan_row(variant))
            except MissingError as error:
                self.unavailable[variant.name] = str(error)
        return rows

    @cached_property
    def targets(self) -> list[Target]:
        """Return the targets. This reads and checks all labels, weights and predictions."""
        asked = ((m, *found) for m in self.measures for found in job_class(m).for_plan(self))
        return [self._target(*found) for found in asked]

    def on(self, device: Device) -> "Plan":
        """Return the same suite's plan for another device."""
        return replace(
            self, context=replace(self.context, device=device), unavailable={}, planned_runs={}
        )

    def lacks_data(self, target: Target) -> bool:
        """Whether a target needs a dataset that is not on this machine."""
        return target.job.PER_SEED and not self.dataset.readers

    def notes(self) -> list[str]:
        """Return notes for the user on how the files were read."""
        runs = [run for of_row in self.planned_runs.values() for run in of_row]
        splits = {s: s is r.eval_split for r in runs for s in (r.train_split, r.eval_split) if s}
        notes = summarize_warnings(self.dataset.notes)
        notes += [note for split, scored in splits.items() for note in split.notes(scored=scored)]
        if runs and isinstance(own := self.suite.cost_data, Path) and own != self.suite.data:
            notes += [f"The demo profile takes accuracy from generated scenes, and not from {own}."]
        return notes + [note for run in runs if run.given for note in run.given.notes]

    def runs(self, row: RowPlan) -> list[Run]:
        """Return a row's runs, one for each seed."""
        if row not in self.planned_runs:
            first, *others = self.suite.seeds_of(row.variant)
            runs = [self._plan_run(row, first)]
            for seed in others:
                if row.variant.trained:
                    runs.append(replace(runs[0], seed=seed))
                else:
                    of_file = self._plan_row(self._listed[row.variant.name].for_seed(seed))
                    runs.append(self._plan_run(of_file, seed))
                    _check_list(runs)
            self.planned_runs[row] = runs
        return self.planned_runs[row]

    @cached_property
    def _listed(self) -> dict[str, Variant]:
        return {variant.name: variant for variant in self.suite.variants}

    def _plan_row(self, variant: Variant) -> RowPlan:
        classes = self.inputs.datasets.cost_classes(self.suite)
        dependency_files = self.inputs.trace_dependencies(variant, classes)
        if file := self.inputs.read_file(variant, self.dataset.classes):
            variant = variant.with_model(file.model)
        if file and variant.origin == "loaded":
            check_against_file(
                variant, file.fixed_size, has_own_nms=file.has_own_nms, needs_nms=file.needs_nms
            )
            variant = variant.with_file_imgsz(file.imgsz)
        self.inputs.check_recipe(variant)
        if variant.has_network and any(job_class(m).USES_WEIGHTS for m in self.measures):
            variant.settings.speed.require(self.context.device.kind, f"Row '{variant.name}'")
        outputs = classes + (file.spare_classes if file else 0)
        structure, revisions = (
            self._structure(variant, file, outputs),
            self.inputs.revisions(variant),
        )
        data, tiled = {"classes": classes}, None
        if variant.settings.eval.tile:
            if not (tiled := self.inputs.datasets.for_scoring(self.suite.data, variant.settings)):
                raise MissingError(
                    f"With tiles, even its cost needs the images. {how_to_get(self.dataset)}"
                )
            data = self.inputs.datasets.describe(self.suite.data, variant)
        return RowPlan(
            variant=variant,
            dataset_classes=classes,
            classes=outputs,
            structure=revised(structure, revisions, "network", FORK, DEPENDENCIES),
            revisions=revisions,
            dependency_files=dependency_files,
            file=file,
            data=data,
            tiled_split=tiled,
        )

    def _structure(self, variant: Variant, file: FileFacts | None, classes: int) -> str:
        if variant.onnx and file:
            return digest("onnx", file.digest, variant.onnx.changed(), classes)
        return self.inputs.structure(variant, classes)

    def _plan_run(self, row: RowPlan, seed: int | None) -> Run:
        variant, datasets, data = row.variant, self.inputs.datasets, self.suite.data
        train_split = datasets.for_training(data, variant.settings) if variant.trained else None
        eval_split, given = datasets.for_scoring(data, variant.settings), None
        if eval_split and variant.file and not variant.has_network:
            given = read_predictions(variant.file, eval_split, variant.numbering)
        outputs = len(self.dataset.classes) + row.classes - row.dataset_classes
        structure = self._structure(variant, row.file, outputs)
        precision = variant.settings.train.precision
        if precision == "auto":
            precision = "amp" if self.context.device.has_mixed_precision else "fp32"
        run = Run(
            row=row,
            seed=seed,
            dataset=replace(self.dataset, readers={}),  # which a worker would have to be sent
            structure=revised(structure, row.revisions, "network", FORK, DEPENDENCIES),
            precision=precision,
            train_split=train_split,
            eval_split=eval_split,
            calibration=datasets.for_calibration(data, variant),
            given=given,
        )
        try:  # between them, the keys read every input
            run.score_keys(run.training_key)
        except BadInputError as error:
            raise BadInputError(f"Row '{variant.name}': {error}") from error
        return replace(run, data=datasets.describe(data, variant))

    def _target(self, measure: Measure, row: RowPlan, seed: int | None, job: Job) -> Target:
        store, request = self.context.store, request_for(measure, row.variant, seed, row.revisions)
        data = self.suite.data_behind(row.variant, per_seed=job.PER_SEED)
        entry = manifest.whereabouts(store, data) | {"edited": list(request.revisions)}
        if request.file and row.file:
            entry |= {
                "loaded": row.file.digest,
                "file_place": manifest.place_of(store, request.file),
            }
        if row.file and row.variant.file:
            entry["graph_limits"] = row.file.graph_limits
            requested = row.variant.without_file_imgsz()
            if {requested.settings.eval_imgsz, requested.cost_imgsz} != {row.file.imgsz}:
                entry["file_imgsz"] = row.file.imgsz
                entry["imgsz_from_file"] = row.variant.imgsz_from_file
        if job.USES_WEIGHTS and row.variant.settings.model.has_two_heads:
            entry["head"] = row.variant.settings.eval.head
        if row.variant.model_from_file:
            entry["model"] = row.variant.settings.model.changed()
        paths = job_status.paths_of(store, request, data)
        return Target(measure, row, seed, job, request.name, entry, paths)


def _check_list(runs: list[Run]) -> None:
    """The newest of a row's files must be another seed of the same model."""
    *earlier, newest = runs
    for run in earlier:
        variant = run.row.variant
        both = f"Row '{variant.name}': {variant.file} and {newest.row.variant.file}"
        if run.loaded == newest.loaded:
            raise BadInputError(f"{both} have the same contents. List one file for each seed.")
        if run.row.structure != newest.row.structure and not variant.onnx:
            raise BadInputError(f"{both} hold different models. Give each a row of its own.")
        if (sizes := [r.settings.eval_imgsz for r in (run, newest)])[0] != sizes[1]:
            raise BadInputError(
                f"{both} were trained at {sizes[0]} and {sizes[1]} px. Give each a row of its own, "
                "or set eval.imgsz."
            )
