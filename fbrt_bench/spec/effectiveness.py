"""Rejecting settings that a suite gives but that are not in effect, so that labels stay true."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fbrt_bench.errors import BadInputError
from fbrt_bench.spec import layers
from fbrt_bench.spec.layers import Values, show_value
from fbrt_bench.spec.settings import Settings
from fbrt_bench.spec.slots import SLOT_KEYS, holder_of
from fbrt_bench.spec.suite import Variant
from fbrt_bench.spec.values import parse_flag


def check_row_settings(own_values: Values, list_variants: Callable[[], Iterator[Variant]]) -> None:
    """Reject a row's own setting that has no effect on it.

    `list_variants` yields the row under each profile that it is meant for.
    """
    for key, given in own_values.items():
        if not any(_has_effect(key, given.value, variant) for variant in list_variants()):
            variant = next(list_variants())
            cause = {
                "loaded": ", whose weights are loaded" if key.startswith("train.") else "",
                "scored": ", for which no network runs",
            }.get(variant.origin)
            raise BadInputError(
                f"{given.where()}: {key} has no effect on '{variant.name}'"
                f"{cause or ', given its other settings'}. Remove it."
            )


def check_suite_settings(
    suite_values: Values, list_rows: Callable[[], Iterator[tuple[Values, Variant]]]
) -> None:
    """Reject a suite's setting that has no effect on any row that it is for.

    `list_rows` yields each row's merged values and its variant.
    """
    for key, given in suite_values.items():
        effects = (
            key in values and _has_effect(key, given.value, variant)
            for values, variant in list_rows()
            if _takes_suite_setting(key, variant)
        )
        if not (next(effects, True) or any(effects)):
            raise BadInputError(
                f"{given.where()}: {key} has no effect on any row, given the rows' presets and "
                "other settings. Remove it, or give it in the rows that need it."
            )


def check_change_is_applied(change: str, values: Values, row: str, settings: Settings) -> None:
    """Reject the ablation row `row` if its `settings` lack one of the `values` of `change`."""
    for key, given in values.items():
        if not _is_applied(key, given, settings):
            raise BadInputError(
                f"{given.where()}: the row '{row}' would have a tick for '{change}', but another "
                f"change, the profile or --set replaces its {key}. To compare alternatives, use "
                "`design: single` or `variants`."
            )


def check_change_keeps_model(change: str, values: Values, suite_values: Values) -> None:
    """Reject a change whose `model.detector` would discard the suite's model settings."""
    if not (detector := values.get("model.detector")) or not detector.value:
        return
    before, after = (layers.build(layers.merge(suite_values, own)).model for own in ({}, values))
    given_fields = {key.split(".")[1] for key in suite_values if key.startswith("model.")}
    if discarded := sorted(given_fields & set(after.idle()) - set(before.idle())):
        raise BadInputError(
            f"{detector.where()}: the change '{change}' sets model.detector, which replaces the "
            f"whole network and discards the suite's model.{', model.'.join(discarded)}. List "
            "that detector under `variants`, or write the change as a part."
        )


def check_against_file(
    variant: Variant, fixed_size: Sequence[int] | None, *, has_own_nms: bool, needs_nms: bool
) -> None:
    """Reject a row's own setting that the contents of its weights file leave without effect."""
    settings, causes = variant.settings, dict[str, str]()
    if fixed_size and max(fixed_size) != settings.eval_imgsz:
        cause = "its graph takes only {}x{} px".format(*fixed_size)
        causes |= dict.fromkeys(("eval.imgsz", "train.imgsz"), cause)
    if not (needs_nms or settings.eval.tile or settings.model.has_two_heads):
        causes["eval.iou"] = "its graph has its own NMS" if has_own_nms else "it uses no NMS"
    if not settings.model.has_two_heads:
        causes["eval.head"] = "its model has only one head"
    for key in variant.own_keys:
        if key in causes:
            raise BadInputError(
                f"Row '{variant.name}': {key} has no effect, because {causes[key]}. Remove it, "
                "or export the model again with that setting."
            )


def _takes_suite_setting(key: str, variant: Variant) -> bool:
    """Return whether `key` is in a group that configures `variant`, as `train` does our recipe."""
    model = variant.settings.model
    if key.startswith(("eval.", "speed.")):
        return variant.has_network
    if key.startswith("model."):
        is_ours = variant.has_network and variant.model_known and not model.detector
        return (
            is_ours and key not in ("model.preset", "model.detector") and "model.options" not in key
        )
    return not key.startswith("train.library") and variant.trained and model.has_our_loss


def _has_effect(key: str, value: Any, variant: Variant) -> bool:
    """Return whether `key` affects `variant`. A false `value` is always accepted."""
    if key.startswith("model.") and not variant.model_known and not variant.onnx:
        return True  # it is compared with the weights file
    if key == "model.preset":
        return not variant.settings.model.detector
    if key == "train.imgsz":
        return variant.has_network
    return key in variant.shown_settings() or not parse_flag(value)


def _is_applied(key: str, given: layers.Given, settings: Settings) -> bool:
    """Return whether `settings` has the value that `given` sets for `key`."""
    if holder := holder_of(key):
        actual = settings.options_of(holder).get(key.rpartition(".")[2])
        return show_value(actual) == show_value(given.value)
    if key == "model.preset":
        return not (given.value and settings.model.detector)
    group, name = key.split(".")
    if group == "model" and name in settings.model.idle() and parse_flag(given.value):
        return _is_implied(name, settings)
    actual = getattr(getattr(settings, group), name)
    expected = getattr(layers.validate_value(key, given, settings), name)
    if key in SLOT_KEYS and actual and expected:  # another change may add options
        return actual.name == expected.name and set(expected.options) <= set(actual.options)
    return bool(actual == expected)


def _is_implied(flag: str, settings: Settings) -> bool:
    """Return whether a slot holds the component that the unused boolean `flag` would select."""
    model = settings.model.effective()
    return getattr(model, flag) is True and flag not in model.idle()
