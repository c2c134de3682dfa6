"""A row of results for programs: nested for JSON, and flat for CSV and pandas."""

from typing import Any

from fbrt_bench.report.captions import Caption
from fbrt_bench.report.effects import effect, has_effects, pairs_of
from fbrt_bench.report.results import Results, RowResult
from fbrt_bench.scoring.errors import KINDS
from fbrt_bench.spec.ablation import Changes
from fbrt_bench.spec.layers import show_value
from fbrt_bench.spec.metrics import ACCURACY, MAIN_METRICS, METRICS, metric_keys, metric_of

SEED_CONTEXT = ("protocol", "suite", "profile", "dataset", "origin", "note", "caption")

_MAIN_ACCURACY = [key for key in MAIN_METRICS if key in ACCURACY]


def changes_of(row: RowResult, results: Results) -> Changes | None:
    """A row's changes, if it is one of an ablation."""
    ablation = results.suite.ablation
    return ablation.rows.get(row.variant.name) if ablation else None


def nested_effects(results: Results) -> list[dict[str, Any]]:
    """The effect of each change of an ablation, on every metric."""
    ablation, effects = results.suite.ablation, []
    for change in ablation.changes if ablation and has_effects(results) else ():
        found = {key: effect(results, change, key) for key in metric_keys()}
        judged = {key: one and one.difference for key, one in found.items() if key in ACCURACY}
        effects.append(
            {
                "change": change,
                "pairs": len(pairs_of(results, change)),
                "delta": {key: one and one.delta for key, one in found.items()},
                "interval": {key: one and one.interval for key, one in judged.items()},
                "verdict": {key: one and one.verdict for key, one in judged.items()},
            }
        )
    return effects


def nested_row(row: RowResult, results: Results, caption: Caption) -> dict[str, Any]:
    """Everything that is known of a row."""
    variant, speed = row.variant, row.speed
    entry = row.runs[0].entry if row.runs else None
    training = row.runs[0].training if row.runs else None
    logged = row.runs[0].logged if row.runs else None
    differences = {key: results.difference(row, key) for key in ACCURACY}
    return {
        "name": variant.name,
        "changes": changes_of(row, results),
        **{key: row.value(key) for key in metric_keys()},
        "seeds": len(row.runs),
        "std": {key: row.deviation(key) for key in ACCURACY},
        "delta": {key: results.delta(row, key) for key in metric_keys()},
        "interval": {key: found and found.interval for key, found in differences.items()},
        "own_interval": {key: found and found.own_interval for key, found in differences.items()},
        "images_only_interval": {
            k: found and found.images_only for k, found in differences.items()
        },
        "verdict": {key: found and found.verdict for key, found in differences.items()},
        "seeds_needed": {key: found and found.seeds_needed for key, found in differences.items()},
        "threshold": row.threshold,
        "errors": row.errors(),
        "confusion": confusion.named() if (confusion := row.confusion()) else None,
        "protocol": row.protocol if entry else None,
        "protocols": {
            protocol: {key: row.value(key, protocol) for key in scores.values}
            for run in row.runs[:1]
            for protocol, scores in run.scores.items()
        },
        "classes": row.by_class(),
        "published": variant.published and variant.published.model_dump(exclude_none=True),
        "delta_published": {key: results.delta_published(row, key) for key in MAIN_METRICS},
        "origin": variant.origin,
        "note": caption.footnotes.get(caption.marks.get(variant.name, "")),
        "data": entry and entry.model_dump(include={"dataset", "splits"}),
        "recipe": logged.recipe if logged else training and training.recipe,
        "stages": row.cost and row.cost.stages,
        "speed": speed
        and {
            **speed.conditions(),
            "precision": row.conditions.speed and row.conditions.speed.precision,
            "batch": speed.batch,
            "device_kind": speed.provenance.device.kind,
            **speed.timing.model_dump(),
        },
        "runs": [
            {
                "seed": run.seed,
                "weights": run.weights and str(run.weights),
                **run.scores[row.protocol].values,
                "threshold": run.scores[row.protocol].threshold,
            }
            for run in row.runs
        ],
        "failures": [
            {"seed": seed, "reason": note.failure, "log": note.log}
            for seed, note in row.failures.items()
        ],
        "settings": row.actual_settings,
    }


def flat_row(
    row: dict[str, Any], found: RowResult, results: Results, caption: Caption
) -> dict[str, Any]:
    """A nested row flattened, with its context, since a CSV file has no place for a caption."""
    published, speed = (row[key] or {} for key in ("published", "speed"))
    settings = found.settings_in_effect
    shown = [key for key in ACCURACY if key in _MAIN_ACCURACY or key in results.suite.columns]
    comparable, ablation = results.shows_published_accuracy, results.suite.ablation
    flat = {
        "name": row["name"],
        **{
            f"with_{change}": None if row["changes"] is None else change in row["changes"]
            for change in (ablation.changes if ablation else ())
        },
        **{
            key.removeprefix("model."): show_value(settings[key]) if key in settings else None
            for key in results.suite.columns
            if not metric_of(key)
        },
        **{key: row[key] for key in (*metric_keys(), "seeds", "protocol")},
        **{m.key: found.value(m.key) for m in results.metrics if m.key not in METRICS},
        **{f"{key}_std": row["std"][key] for key in shown},
        **{f"{k}_yolov8": row["protocols"].get("yolov8", {}).get(k) for k in _MAIN_ACCURACY},
        **{
            f"published_{key}": published.get(key) if key not in ACCURACY or comparable else None
            for key in MAIN_METRICS
        },
        "suite": results.suite.name,
        "profile": results.suite.profile,
        "dataset": row["data"] and row["data"]["dataset"],
        "device": speed.get("device"),
        "origin": row["origin"],
        "note": row["note"],
        "caption": caption.text,
        "published_protocol": published.get("protocol") if comparable else None,
        **{f"{key}_delta_published": row["delta_published"][key] for key in MAIN_METRICS},
        **{f"{key}_delta": row["delta"][key] for key in (*shown, *MAIN_METRICS)},
    }
    for key in shown:
        flat[f"{key}_delta_low"], flat[f"{key}_delta_high"] = row["interval"][key] or (None, None)
        flat[f"{key}_verdict"] = row["verdict"][key]
    flat |= {"threshold": row["threshold"]}
    flat |= {f"errors_{kind}": (row["errors"] or {}).get(kind) for kind in KINDS}
    return flat


def seed_rows(row: dict[str, Any], flat: dict[str, Any]) -> list[dict[str, Any]]:
    """A nested row as one flat row for each seed."""
    return [
        {"name": row["name"], "seed": run["seed"], **{key: run.get(key) for key in ACCURACY}}
        | {key: flat[key] for key in SEED_CONTEXT}
        for run in row["runs"]
    ]
