"""Leaving out the rows of a matrix that are over its budget."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from fbrt_bench.errors import BadInputError
from fbrt_bench.spec.suite import Suite, Variant

Sizer = Callable[[Variant], Mapping[str, float] | None]
"""Gives a row's `params` and `gflops`, or None if they are not known."""


def apply_budget(suite: Suite, size_of: Sizer) -> Suite:
    """Drop the rows that are over budget. Keep a row if its size or the limit is not known."""
    if not (budget := suite.budget):
        return suite
    if "gflops" in budget.limits:
        counted = [budget.limits["gflops"], *(v for v in suite.variants if v.name in budget.rows)]
        for row in (row for row in counted if isinstance(row, Variant) and row.settings.eval.tile):
            raise BadInputError(
                f"{budget.where}: '{row.name}' has tiles, whose GFLOPs depend on the images. "
                "Remove budget.gflops, or give the tiles a suite of their own."
            )
    limits = {}
    for key, limit in budget.limits.items():
        if not isinstance(limit, Variant):
            limits[key] = limit
        elif size := size_of(limit):
            limits[key] = size[key]
    sizes = {v.name: size_of(v) for v in suite.variants if v.name in budget.rows}
    over = {
        name: size
        for name, size in sizes.items()
        if size and any(size[key] > limit for key, limit in limits.items())
    }
    if not over:
        return suite
    allowed = _describe(limits)
    needed = [name for name in over if budget.chosen or name == suite.baseline]
    if needed or len(over) == len(suite.variants):
        name = needed[0] if needed else min(over, key=lambda name: [over[name][k] for k in limits])
        raise BadInputError(
            f"{budget.where}: {'the' if needed else 'even the smallest'} row '{name}' has "
            f"{_describe({key: over[name][key] for key in limits})}, and the budget is {allowed}. "
            "Raise the budget, or choose a smaller row."
        )
    told = f"The matrix has {len(over):,} more row{'s' * (len(over) > 1)}, over {allowed}."
    return replace(
        suite,
        variants=tuple(variant for variant in suite.variants if variant.name not in over),
        caption=" ".join(filter(None, [suite.caption, told.replace(" and ", " or ")])),
    )


def _describe(size: Mapping[str, float]) -> str:
    forms = {"params": "{:,.0f} params", "gflops": "{:.6g} GFLOPs"}
    return " and ".join(forms[key].format(value) for key, value in size.items())
