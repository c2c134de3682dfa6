"""The frames of one flight stay together in a user's own dataset."""

import pytest
from helpers import scene_rows, write

from fbrt_bench.data.groups import group_images
from fbrt_bench.data.holdout import hold_out
from fbrt_bench.data.locate import open_dataset


def write_frames(root, pattern):
    """Write 5 flights of 4 frames under the names that `pattern` gives, and read the split."""
    for index, image, _ in scene_rows("train", 20):
        name = pattern.format(
            flight=index // 4, letter="abcde"[index // 4], frame=index % 4, index=index
        )
        write(root / f"images/train/{name}.png", image)
        write(root / f"labels/train/{name}.txt", f"0 0.5 0.5 0.{index // 4 + 1} 0.1\n")
    write(root / "data.yaml", "train: images/train\nval: images/train\nnames: [roof]")
    dataset = open_dataset(root)
    return dataset, dataset.read_split("train")


def get_flights(split):
    """Return the flights in `split`, which the widths of its boxes encode."""
    return set(split.objects.xywh[:, 2].round().tolist())


@pytest.mark.parametrize(
    ("pattern", "unit"),
    [
        ("flight{flight}/{frame:04}", "directory"),
        ("2024/{letter}/img{index}", "directory"),
        ("DJI_000{flight}_frame{frame}", "sequence"),
        ("{letter}_mp4-{frame}_jpg.rf.0123456789abcdef{index}", "sequence"),
    ],
)
def test_holdout_and_resampling_keep_a_flight_whole(tmp_path, pattern, unit):
    dataset, split = write_frames(tmp_path, pattern)
    groups = group_images(dataset, split)
    assert (groups.unit, len(groups.names)) == (unit, 5)
    train, held_out = hold_out(dataset, split, 0.2, "auto")
    assert (len(held_out), len(get_flights(held_out))) == (4, 1)
    assert get_flights(train).isdisjoint(get_flights(held_out))
    assert len(group_images(dataset, held_out).names) == 1
    assert group_images(dataset, split, "prefix").unit != "image"
    assert group_images(dataset, split, "image").unit == "image"


@pytest.mark.parametrize("pattern", ["img{index}", "{index}/photo", "{letter}{frame}x{index}"])
def test_images_without_a_shared_directory_or_name_stay_apart(tmp_path, pattern):
    assert group_images(*write_frames(tmp_path, pattern)).unit == "image"


def test_the_groups_do_not_depend_on_where_the_dataset_is(tmp_path):
    names = [group_images(*write_frames(tmp_path / d, "f{flight}/{frame}")).names for d in "ab"]
    assert names == [["f0", "f1", "f2", "f3", "f4"]] * 2
