"""A whole new measure in one file: how many layers a network has."""

from fbrt_bench.files import digest
from fbrt_bench.runner.jobs.base import Job
from fbrt_bench.store.records import Record


class Depth(Record):
    FOLDER = "depth"
    layers: int


class DepthJob(Job):
    RECORD = Depth

    @property
    def key(self):
        return digest("depth", self.row.structure)

    def run(self, context, worker):
        from fbrt_bench.detectors import registry

        network = registry.for_counting(self.row.variant.settings.model, self.row.classes)
        layers = sum(not any(module.children()) for module in network.modules())
        context.store.put(self.key, Depth(layers=layers, provenance=worker.provenance()))
