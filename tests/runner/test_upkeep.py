"""Damage, full disks, merged folders, estimates and `clean`."""

import errno
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from fbrt_bench.data.cache import ImageCache
from fbrt_bench.data.scenes import open_scenes
from fbrt_bench.files import cache_folder, disk_cached
from fbrt_bench.spec.pace import describe_seconds, seconds_for
from fbrt_bench.spec.profiles import PROFILES
from fbrt_bench.training.state import TrainState

RUN = "run tiny.yaml --measure accuracy"


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    return path


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*.json")}


def signal_in_step(monkeypatch, step):
    """Returns the batches that are learnt from."""
    seen, learn = [], TrainState.learn

    def signalled(self, batch, rates):
        seen.append(batch)
        if len(seen) == step:
            signal.raise_signal(signal.SIGTERM)
        return learn(self, batch, rates)

    monkeypatch.setattr(TrainState, "learn", signalled)
    return seen


@pytest.mark.parametrize("step", [1, 4])
def test_a_stop_within_an_epoch_loses_no_batch(inline, project, cli, rows, monkeypatch, step):
    line = f"{RUN} --only Full --set train.epochs=2 --set train.nominal_batch=12"
    [unbroken] = rows(line, "--results", "unbroken")["Full"]["runs"]
    seen = signal_in_step(monkeypatch, step)
    cli(line, status=143)
    [resumed] = rows(line)["Full"]["runs"]
    assert (Path(resumed["weights"]).name, len(seen)) == (Path(unbroken["weights"]).name, 4)


def test_a_damaged_checkpoint_is_named_and_the_others_go_on(
    inline, project, cli, rows, monkeypatch
):
    signal_in_step(monkeypatch, 1)
    cli(RUN, status=143)
    damaged = flip_a_bit(next(Path("results/checkpoints").iterdir()))
    assert f"{damaged} is damaged" in cli(RUN, status=1).stderr
    assert [row["state"] for row in rows("status tiny.yaml").values()] == ["failed", "done"]
    damaged.unlink()
    assert rows(RUN)["Plain"]["failures"] == []


@pytest.mark.parametrize(
    ("folder", "change"), [("weights", "eval.iou=0.5"), ("predictions", "eval.max_dets=7")]
)
def test_damaged_arrays_are_named_and_not_scored(project, cli, rows, folder, change):
    before = rows(f"{RUN} --only Full")
    damaged = flip_a_bit(next(Path("results", folder).glob("*.safetensors")))
    assert f"{damaged} is damaged" in cli(f"{RUN} --only Full --set {change}", status=1).stderr
    assert rows("table tiny.yaml")["Full"]["runs"] == before["Full"]["runs"]
    damaged.unlink()
    cli(f"{RUN} --only Full --set {change}")


def test_a_damaged_or_newer_record_of_any_kind_is_named(project, cli):
    cli("run tiny.yaml --only Full")
    for kind in ("cost", "training", "predictions", "scores", "curves", "speed", "manifest"):
        paths = list(Path("results", kind).rglob("*.json"))
        saved = [path.read_text() for path in paths]
        for edit, message in (
            (lambda text: text[:-20], "not a whole"),
            (lambda text: text.replace('"format": 2', '"format": 3'), "written by a newer"),
        ):
            for path, text in zip(paths, saved, strict=True):
                path.write_text(edit(text))
            error = cli("table tiny.yaml", status=2).stderr
            assert any(f"{path}: {message}" in error for path in paths)
        for path, text in zip(paths, saved, strict=True):
            path.write_text(text)


def test_damaged_caches_are_named_and_made_again(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("FBRT_BENCH_CACHE", str(tmp_path))
    split = open_scenes().read_split("val")
    pixels = ImageCache(split, 64).bytes.copy()
    disk_cached("structures", "key", lambda: b"abcdefgh" * 9)
    damaged = [flip_a_bit(next(tmp_path.glob(name))) for name in ("images/*.rgb", "structures/*")]
    assert (ImageCache(split, 64, verify=True).bytes == pixels).all()
    assert disk_cached("structures", "key", lambda: b"again") == b"again"
    assert all(str(path) in caplog.text for path in damaged)


def test_a_full_disk_is_named_and_earlier_results_stay_whole(
    inline, project, cli, rows, monkeypatch
):
    cli(f"{RUN} --only Full")
    before, fsync = contents("results"), os.fsync

    def nearly_full(descriptor):
        if os.fstat(descriptor).st_size > 1e6:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", nearly_full)
        error = cli(RUN, status=1).stderr
    assert "No space left on device: 'results/weights/" in error
    assert before.items() <= contents("results").items()
    assert not list(project.rglob("*.partial"))
    assert rows(RUN)["Plain"]["seeds"] == 1


def test_a_cache_that_would_not_fit_is_refused_at_the_start(project, cli, monkeypatch):
    monkeypatch.setenv("FBRT_BENCH_CACHE", str(project / "cache"))
    monkeypatch.setattr("fbrt_bench.data.cache.free_bytes", lambda _: 100_000)
    error = cli(RUN, status=2).stderr
    assert "need 147.5 kB" in error
    assert "100.0 kB free" in error
    assert not list(project.glob("cache/images/*"))


def test_copying_one_folder_into_another_merges_them(
    inline, project, cli, rows, trainings, monkeypatch
):
    cli(f"{RUN} --seeds 1,2 --only Full --results other")
    other = rows("table tiny.yaml --seeds 1 --results other")["Full"]["runs"][0]
    with monkeypatch.context() as patch:  # another machine ends the same training otherwise
        patch.setattr("fbrt_bench.training.state.average_share", lambda *_: 0.5)
        cli(f"{RUN} --seeds 0,1 --only Full")
    shutil.copytree("other", "results", dirs_exist_ok=True)
    merged = rows("table tiny.yaml --seeds 0,1,2")["Full"]["runs"]
    assert merged[1] == other | {"weights": other["weights"].replace("other", "results")}
    assert rows(f"{RUN} --seeds 0,1,2 --only Full")["Full"]["runs"] == merged
    assert (len(merged), len(trainings)) == (3, 4)


def test_clean_shows_first_and_removes_only_what_no_result_needs(
    inline, project, cli, rows, monkeypatch
):
    monkeypatch.setenv("FBRT_BENCH_CACHE", str(project / "cache"))
    table = rows(f"{RUN} --only Full")
    signal_in_step(monkeypatch, 1)
    cli(RUN, status=143)
    orphans = [f"weights/{'a' * 24}.safetensors", f"scores/.{'b' * 16}.partial"]
    mine = [Path("results/weights/mine.safetensors"), Path("cache/images/holiday.jpg")]
    for path in (*(Path("results", name) for name in orphans), *mine):
        path.write_text("12345")
    before = {path for path in project.rglob("*") if path.is_file()}
    listed = {
        Path(f["path"]).resolve() for f in json.loads(cli("clean --format json").stdout)["files"]
    }
    assert all(path.exists() for path in before)
    assert {p for p in listed if cache_folder() not in p.parents} == {
        project / "results" / o for o in orphans
    }
    assert any(path.suffix == ".rgb" for path in listed)
    cli("clean --yes")
    assert {path for path in before if not path.exists()} == listed
    assert all(path.exists() for path in mine)
    assert rows(f"{RUN} --only Full") == table
    assert rows("show tiny.yaml")["Plain"]["accuracy"] == "resume"


def test_a_dry_run_lists_what_differs_from_the_profile_and_no_size_without_data(project, cli):
    line = "run table5 --dry-run --profile fast --set train.mosaic=true"
    shown = " ".join(cli(line).stdout.split())
    assert "Settings of every row: the profile's, with train.mosaic=true." in shown
    assert "Estimated disk" not in shown


@pytest.mark.parametrize("profile", PROFILES)
def test_a_profile_alone_is_no_change_in_any_row(project, cli, profile):
    Path("s.yaml").write_text("variants: [{name: Ours}, {name: Peer, model: {detector: yolov5n}}]")
    assert "train." not in cli("show s.yaml --profile", profile).stdout


def test_a_dry_run_estimates_time_and_disk(project, cli, monkeypatch):
    monkeypatch.setenv("FBRT_BENCH_CACHE", str(project / "cache"))

    def estimate(options=""):
        return json.loads(cli(f"{RUN} --dry-run --format json {options}").stdout)["estimate"]

    first = estimate()
    assert not Path("results").exists()
    assert "Estimated disk" in " ".join(cli(f"{RUN} --dry-run").stdout.split())
    assert estimate("--seeds 0,1,2")["seconds"] == pytest.approx(3 * first["seconds"])
    assert estimate("--seeds 0,1,2 --device cpu,cpu")["seconds"] < 2 * first["seconds"]
    cli(RUN)
    stored = sum(path.stat().st_size for path in project.glob("results/*/*.safetensors"))
    assert stored < first["results_bytes"] < 4 * stored
    assert first["cache_bytes"] == 12 * 64 * 64 * 3
    assert estimate() == {"seconds": 0, "results_bytes": 0, "cache_bytes": 0}


def test_times_are_scaled_by_work_above_an_overhead():
    assert seconds_for(6, [(2, 1.0)]) == 3
    assert seconds_for(6, [(2, 11.0), (4, 12.0)]) == pytest.approx(13)
    assert seconds_for(6, [(2, 11.0), (4, 10.0)]) == 10.5
    assert list(map(describe_seconds, (40, 600, 9000, 300_000))) == [
        "40 s",
        "10 min",
        "2.5 h",
        "3.5 days",
    ]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--device cpu,77", "no such device"),
        ("--together 99", "give 1 to 16"),
        ("--executor slurn", "Did you mean 'slurm'?"),
        ("--slurm partition=gpu", "without --executor slurm"),
        ("--executor slurm --slurm array=1", "array is set already"),
        ("--executor slurm --slurm ;x=1", "give an option of sbatch"),
        ("--executor slurm --device 0,1", "Slurm chooses"),
    ],
)
def test_bad_ways_to_run(project, cli, options, message):
    assert message in cli(f"{RUN} {options}", status=2).stderr
