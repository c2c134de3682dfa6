"""Counting a network's params and GFLOPs."""

from importlib import util
from typing import TYPE_CHECKING

from fbrt_bench.runner.jobs.base import Job, JobContext
from fbrt_bench.store import keys
from fbrt_bench.store.records import Cost
from fbrt_bench.store.revisions import revised

if TYPE_CHECKING:
    from fbrt_bench.runner.executors.in_worker import WorkerContext


class CostJob(Job):
    """The cost of a row's structure at its image size."""

    RECORD = Cost
    STAGES = ("network", "counting")

    @property
    def key(self) -> str:
        key = keys.cost(self.row.workload, self.row.variant.cost_imgsz)
        return revised(key, self.row.revisions, "counting")

    def is_stored(self, context: JobContext) -> bool:
        """A count without thop is made again once there is one."""
        record = context.store.get(Cost, self.key)
        lacks_thop = record and not record.thop_version and util.find_spec("thop")
        return super().is_stored(context) and not lacks_thop

    def run(self, context: JobContext, worker: "WorkerContext") -> None:
        from fbrt_bench.detectors import registry
        from fbrt_bench.detectors.rows import load_row
        from fbrt_bench.inference.letterbox import Framing
        from fbrt_bench.inference.tiles import passes_of
        from fbrt_bench.measure import cost

        variant, split = self.row.variant, self.row.tiled_split
        model, imgsz = variant.settings.model, variant.cost_imgsz
        loaded = load_row(variant, variant.file) if variant.onnx and variant.file else None
        network = loaded.detector if loaded else registry.for_counting(model, self.row.classes)
        framing = Framing.of(
            network, imgsz, square=False, stretched=bool(loaded and loaded.stretched)
        )
        passes = split and passes_of(split.pictures.sizes, variant.settings.eval, framing)
        record = Cost(
            model=model.changed(),
            imgsz=imgsz,
            classes=len(loaded.classes) if loaded else self.row.classes,
            size=framing.fixed,
            passes=sum(passes.values()) if passes else None,
            thop_version=cost.thop_version(),
            provenance=worker.provenance(),
            **cost.cost_fields(network, framing.largest, passes or None),
        )
        context.store.put(self.key, record)
