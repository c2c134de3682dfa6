"""What sets a row apart, whatever the other rows are: the sentences of its footnote."""

from collections.abc import Iterator

from fbrt_bench.report.condition_text import describe_score_cut, format_assignments
from fbrt_bench.report.results import RowResult
from fbrt_bench.spec.detector_names import YOLOV5
from fbrt_bench.spec.model_yaml import ModelYaml
from fbrt_bench.spec.run_folder import LoggedRun
from fbrt_bench.store.revisions import FORK, list_edited_stages


def origin_notes(row: RowResult, *, timed: bool = True) -> list[str]:
    """Return a row's sentences. Those on its timing are only for where that is shown."""
    if row.variant.cited:
        return ["Cited: published figures only, none measured here."]
    notes = [*_about_files(row), *_about_detector(row)]
    if not row.variant.has_cost:
        notes.append("With tiles, cost and speed depend on the images, so the demo has neither.")
    if unused := row.variant.unused_overrides:
        notes.append(f"Overrides that have no effect on this row: {', '.join(unused)}.")
    if (edited := list_edited_stages(row.revisions)) and (row.records or row.runs):
        notes.append(f"Measured with edited code of fbrt-bench: its {', '.join(edited)}.")
    notes += [row.note] if row.note else []
    for seed, note in row.failures.items():
        notes.append(f"{'It' if seed is None else f'Seed {seed}'} failed: {note.failure}.")
    if timed and row.speed and row.speed.timing.noisy:
        notes.append(f"Noisy timing: its rounds spread by {row.speed.timing.spread:.0%}.")
    return notes


def _about_files(row: RowResult) -> Iterator[str]:
    variant = row.variant
    names = ", ".join(dict.fromkeys(path.name for path in variant.paths))
    names = f"{len(variant.paths)} files ({names})" if variant.paths[1:] else names
    if variant.paths and variant.has_network:
        yield f"Loaded from {names}, not trained here."
    elif variant.paths:
        yield f"Scored from {names}: neither trained nor run here."
    if (accuracy := row.conditions.accuracy) and (cut := describe_score_cut(accuracy.min_score)):
        yield cut
    runs = (_about_run(r.logged, r.weights.name) for r in row.runs if r.logged and r.weights)
    yield from dict.fromkeys(runs)
    if any(run.predictions and run.predictions.classes_assumed for run in row.runs):
        yield "That file names no classes, so they are taken to be the dataset's, in order."
    if init := variant.init:
        share = training.transferred if row.runs and (training := row.runs[0].training) else None
        taken = f" ({share:.0%} of the parameters)" if share else ""
        yield f"Its training starts from {init.name}{taken}."


def _about_run(logged: LoggedRun, weights: str) -> str:
    recipe, done = logged.recipe, logged.epochs_done
    keys = ["imgsz", "batch", "optimizer", "init"]
    keys += ["lr0"] if recipe.get("optimizer") != "auto" else []  # which ignores it
    listed = format_assignments({key: recipe[key] for key in keys if key in recipe})
    planned = recipe.get("epochs", done)
    epochs = f"{done} of {planned}" if done and done != planned else planned
    chosen = "the last epoch's weights"
    if weights == "best.pt":
        chosen = "the best epoch's weights, chosen on its validation split, which inflates AP there"
    length = f" for {epochs} epoch{'' if planned == 1 else 's'}" if epochs else ""
    return f"Trained by Ultralytics{length}{f' with {listed}' if listed else ''}; {chosen}."


def _about_detector(row: RowResult) -> Iterator[str]:
    settings, training = row.variant.settings, row.runs[0].training if row.runs else None
    model, recipe = settings.model, (training and training.recipe) or {}
    if model.detector in YOLOV5 and training:
        anchors = "anchors that are fitted to the data" if "anchors" in recipe else "COCO's anchors"
        yield f"It has YOLOv5's own assignment and loss, and {anchors}."
    if not (library := model.library):
        return
    if not (row.cost or row.speed or row.runs or library.installed):
        yield library.advice
        return
    name = training.library if training and training.library else library.title
    about = f"A model of {'a fork of ' if FORK in row.revisions else ''}{name}"
    if isinstance(described := model.detector, ModelYaml):
        scale = model.scale if described.open_scales else described.content.get("scale")
        about += f", built from {described}{f' at scale {scale}' if scale else ''}"
    if training and model.has_library_recipe:
        keys = ("optimizer", "lr0", "lr", *dict(settings.train.library))
        told = {key: recipe[key] for key in keys if key in recipe}
        listed = format_assignments({"batch": settings.train.batch_size} | told)
        about += f", trained with a recipe of its own: {listed}"
    elif training:
        about += ", and trained with the loss and recipe of fbrt-bench"
    yield f"{about}."
