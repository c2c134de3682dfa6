"""`fbrt-bench list`."""

from fbrt_bench.cli import common
from fbrt_bench.report.formats import Format, render


def list_suites(form: common.Form = Format.RICH) -> None:
    """List the bundled suites."""
    from fbrt_bench.report.table import Column, Row, Table
    from fbrt_bench.spec.document import bundled_suites
    from fbrt_bench.spec.expand import load_suite
    from fbrt_bench.spec.suite import Options

    suites = [load_suite(path, Options()) for path in bundled_suites().values()]
    rows = [{"name": s.name, "rows": len(s.variants), "title": s.title} for s in suites]
    counts = [f"{'up to ' if s.budget else ''}{len(s.variants)}" for s in suites]
    table = Table(
        title="Bundled suites",
        columns=[Column("Name", "left"), Column("Rows"), Column("Title", "left")],
        rows=[Row([s.name, count, s.title]) for s, count in zip(suites, counts, strict=True)],
        records=rows,
        payload={"suites": rows},
    )
    common.finish(render([table], form))
