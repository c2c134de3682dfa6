"""Counting the rows of a matrix, so that those over its budget are never trained."""

from fbrt_bench.errors import MissingError
from fbrt_bench.inputs import Inputs
from fbrt_bench.runner.jobs.base import request_for
from fbrt_bench.spec.budget import apply_budget
from fbrt_bench.spec.suite import Suite, Variant
from fbrt_bench.store import manifest
from fbrt_bench.store.folder import Store
from fbrt_bench.store.records import ManifestEntry


def within_budget(suite: Suite, store: Store | None, inputs: Inputs) -> Suite:
    """Drop the rows that are over budget. Store the counts, so that `table` drops the same rows."""
    if not suite.budget:
        return suite
    classes, display = inputs.datasets.cost_classes(suite), inputs.display

    def count(variant: Variant) -> dict[str, float] | None:
        display.advance()
        try:
            inputs.trace_dependencies(variant, classes)
            size = inputs.size(variant.settings.model, classes, variant.cost_imgsz)
        except MissingError:  # the plan reports the row's library
            return None
        if store:
            name = manifest.size_request(
                request_for("cost", variant, None, inputs.revisions(variant))
            )
            where = manifest.whereabouts(store, suite.cost_data)
            manifest.record(store, name, ManifestEntry(size=size, classes=classes, **where))
        return size

    with display.shown():
        display.begin(f"{suite.name}: counting its matrix", len(suite.variants), logged=False)
        return apply_budget(suite, count)
