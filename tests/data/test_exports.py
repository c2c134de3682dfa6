"""Datasets as other tools export them, and as people copy them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import scene_rows, write, write_coco, write_yolo

from fbrt_bench import api
from fbrt_bench.data import known, scenes
from fbrt_bench.data.locate import open_dataset
from fbrt_bench.errors import BadInputError

pytestmark = pytest.mark.usefixtures("project")
NAMES = f"names: {list(scenes.CLASSES)}"
VAL_JSON = Path("c/annotations/instances_val2017.json")


def objects(path, name="val"):
    """Each object with its image's pixels, whatever the order of images and classes."""
    split = open_dataset(Path(path)).read_split(name)
    assert split.pictures.digest
    sums = [int(split.pictures.read(index).sum()) for index in range(len(split))]
    found = zip(
        split.objects.image, split.objects.label, split.objects.xywh.round(3).tolist(), strict=True
    )
    return sorted((sums[image], split.classes[label], *xywh) for image, label, xywh in found)


def expected(name="val"):
    made = scene_rows(name, 8 if name == "train" else 4)
    return sorted(
        (int(np.asarray(picture).sum()), scenes.CLASSES[label], *xywh)
        for _, picture, rows in made
        for label, *xywh in rows
    )


def report(cli, path, status=0):
    result = cli("data check", path, status=status, env={"COLUMNS": "500"})
    return " ".join(result.output.split())


def edit(path, change):
    change(content := json.loads(path.read_text()))
    path.write_text(json.dumps(content))


@pytest.mark.parametrize(
    ("file", "images", "prefix"),
    [
        ("annotations/instances_default.json", "images/default", ""),  # CVAT
        ("annotations/instances_Validation.json", "images/Validation", ""),
        ("labels.json", "data", ""),  # FiftyOne
        ("validation/labels.json", "validation/data", ""),
        ("result.json", "images", "images/"),  # Label Studio
        ("result.json", "images", "../../label-studio/media/upload/1/"),
        ("annotations/validate.json", "validate", ""),
    ],
)
def test_coco_as_labelling_tools_export_it(file, images, prefix):
    shutil.copytree(write_coco(Path("c")) / "images/val", Path("d", images))
    write(
        Path("d", file),
        VAL_JSON.read_text().replace('"p', f'"{prefix}p').replace(f"{prefix}pool", "pool"),
    )
    write(Path("d/notes.json"), '{"categories": []}')
    write(Path("d/val_results.json"), "[]")
    assert objects("d") == expected()


def test_coco_with_hit_uavs_keys():
    write_coco(Path("c"))
    text = VAL_JSON.read_text().replace('"annotations"', '"annotation"')
    VAL_JSON.write_text(text.replace("file_name", "filename"))
    assert objects("c") == expected()


def test_a_coco_file_of_another_name_is_a_split_of_that_name():
    write_coco(Path("c"), files={"train": "train.json", "val": "val.json", "night": "night.json"})
    assert objects("c", "night") == expected()


@pytest.mark.parametrize("parent", ["car", "vehicles"])
def test_roboflows_parent_category_is_no_class(parent):
    def add_parent(content):
        for category in content["categories"]:
            category["supercategory"] = parent
        content["categories"].append({"id": 0, "name": parent, "supercategory": "none"})

    for file in write_coco(Path("c"), ids=(1, 2, 3, 4)).glob("annotations/*"):
        edit(file, add_parent)
    assert (open_dataset(Path("c")).classes, objects("c")) == (scenes.CLASSES, expected())


def test_names_that_differ_by_a_sign_are_two_classes():
    names = ["tilt -30", "tilt 30", "tilt 3.0", "A+"]
    assert open_dataset(write_coco(Path("c"), names)).classes == tuple(names)
    assert len({known.plain(n) for n in ("F-16", "f16", "F 16", "F_16", " F - 16")}) == 1


def test_an_area_that_cannot_be_its_boxs_is_named_and_not_used(cli):
    write_coco(Path("c"))
    clean = open_dataset(Path("c")).read_split("val").labels_digest
    edit(VAL_JSON, lambda content: [e.update(area=9216) for e in content["annotations"]])
    assert open_dataset(Path("c")).read_split("val").labels_digest == clean
    assert "an area of 9,216 cannot be a" in report(cli, "c")
    assert "an area of 9,216" in api.score("c", write(Path("r.json"), "[]")).notes[0]


def test_all_faults_of_a_coco_file_are_listed_at_once(cli):
    def spoil(content):
        entries = content["annotations"]
        entries[1].pop("bbox"), entries[3].update(bbox=[1, 2]), entries[4].update(image_id=None)
        entries[6].update(category_id=99), entries.append(7)

    write_coco(Path("c"))
    edit(VAL_JSON, spoil)
    listed = report(cli, "c", status=1)
    for place in ("[1].bbox: Field", "[3].bbox[2]", "[4].image_id", "[6]: its category_id"):
        assert f"annotations{place}" in listed
    edit(VAL_JSON, lambda content: [content["images"][n].pop("id") for n in (0, 2)])
    listed = report(cli, "c", status=2)
    assert all(place in listed for place in ("images[0].id", "images[2].id", "annotations[1].bbox"))


def voc_xml(rows, more=""):
    box = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}.0</xmax><ymax> {} </ymax></bndbox>"
    found = (
        f"<object><name>{scenes.CLASSES[c]}</name><part><name>wheel</name>{box.format(0, 0, 1, 1)}"
        f"</part><difficult>0</difficult>{box.format(x, y, x + w, y + h)}</object>\r\n"
        for c, x, y, w, h in rows
    )
    size = "<size><width>96</width><height>96</height></size>"
    name = "<filename>C:\\old\\x.jpg</filename>"
    return f"\ufeff<annotation>{name}{size}{''.join(found)}{more}</annotation>"


def write_voc(root, labels="Annotations", images="JPEGImages", lists=True):
    for name, count in (("train", 8), ("val", 4)):
        for index, picture, rows in scene_rows(name, count):
            write(root / images.format(name) / f"{name}{index}.png", picture)
            write(root / labels.format(name) / f"{name}{index}.xml", voc_xml(rows))
        if lists:
            stems = [f"{name}{index}" for index in range(count)]
            write(root / f"ImageSets/Main/{name}.txt", "\r\n".join(stems))
            write(root / f"ImageSets/Main/car_{name}.txt", " -1\n".join(stems))
    return root


@pytest.mark.parametrize(
    "places",
    [
        (),
        ("{}", "{}", False),
        ("{}/annotations", "{}/images", False),
        ("annotations/{}", "images/{}", False),
        ("Annotations/{}", "JPEGImages", False),
    ],
    ids=str,
)
def test_pascal_voc(places):
    dataset = open_dataset(write_voc(Path("outer/v"), *places))
    assert (list(dataset.readers), dataset.notes) == (["train", "val"], [])
    assert (objects("outer/v"), objects("outer", "train")) == (expected(), expected("train"))


def test_yolo_labels_without_class_names_are_refused_with_that_cause(cli):
    (write_yolo(Path("y")) / "data.yaml").unlink()
    assert "Add a data.yaml" in " ".join(cli("data check y", status=2).stderr.split())


def test_vocs_difficult_objects_count_neither_way_and_its_faults_are_listed(cli):
    folder = write_voc(Path("v")) / "Annotations"
    (folder / "val0.xml").write_text(voc_xml([[0, 1, 1, 9, 9]]).replace(">0</diff", ">1</diff"))
    assert open_dataset(Path("v")).read_split("val").crowds.xywh.tolist() == [[1, 1, 9, 9]]
    (folder / "val1.xml").write_text("<annotation>")
    (folder / "val2.xml").write_text(
        voc_xml([[0, 9, 9, -3, 2]], "<object><name>car</name></object>")
    )
    (folder / "val3.xml").unlink()
    shutil.copy("v/JPEGImages/val0.png", "v/JPEGImages/spare.png")
    listed = report(cli, "v", status=1)
    for fault in (
        "not whole XML",
        "object 1: a corner",
        "object 2: it needs",
        "not there",
        "spare",
    ):
        assert fault in listed


@pytest.mark.parametrize("labels", ["labelTxt", "labelTxt-v1.0/labelTxt", "annfiles"])
def test_dota_is_read_as_upright_boxes_and_says_so(labels, cli):
    for name, count in (("train", 8), ("val", 4)):
        for index, picture, rows in scene_rows(name, count):
            write(Path(f"d/{name}/images/P{index}.png"), picture)
            lines = [
                f"{x + 2} {y} {x + w} {y + 2} {x + w - 2}.0 {y + h} {x} {y + h - 2}"
                f" {scenes.CLASSES[c]} 0"
                for c, x, y, w, h in rows
            ]
            lines = ["imagesource:GoogleEarth", "gsd:null", *lines, "1 1 9 1 9 9 1 9 car 1"]
            write(Path(f"d/{name}/{labels}/P{index}.txt"), "\r\n".join(lines))
    assert (objects("d"), objects("d/train", "train")) == (expected(), expected("train"))
    assert "upright bounding boxes" in report(cli, "d")
    assert "as upright boxes" in api.score("d", write(Path("r.json"), "[]")).to_table().caption
    write(Path(f"d/val/{labels}/P0.txt"), "1 2 3 4 car 0")
    assert "P0.txt, line 1: this is '1 2 3 4 car 0'" in report(cli, "d", status=1)


@pytest.mark.parametrize("tool", ["CVAT", "Roboflow", "Label Studio", "by hand"])
def test_darknet(tool):
    names, root = "\r\n".join(scenes.CLASSES) + "\n\n", write_yolo(Path("y")).with_name("d")
    for name, theirs in (("train", "train"), ("val", "valid")):
        folder = {"CVAT": f"obj_{theirs}_data", "by hand": f"images/{name}"}.get(tool, theirs)
        if tool == "Label Studio":
            for kind in ("images", "labels") if name == "val" else ():
                shutil.copytree(f"y/{kind}/val", root / kind)
            write(root / "classes.txt", names)
            continue
        for kind in ("images", "labels"):
            shutil.copytree(f"y/{kind}/{name}", root / folder, dirs_exist_ok=True)
        if tool == "Roboflow":
            write(root / folder / "_darknet.labels", names)
            continue
        start = "data" if tool == "CVAT" else "/home/me/darknet/set"
        lines = [f"{start}/{folder}/{path.name}" for path in sorted((root / folder).glob("*.png"))]
        write(root / f"{theirs}.txt", "\n".join(lines))
        write(root / "obj.names", names)
    if tool == "CVAT":
        keys = "classes = 4\ntrain = data/train.txt\nvalid = data/valid.txt\nnames = data/obj.names"
        assert objects(write(root / "obj.data", f"{keys}\nbackup = backup/")) == expected()
    assert objects(root) == expected()


@pytest.mark.parametrize("points", [4, 5])
def test_yolo_polygons_and_rotated_boxes(points, cli):
    for file in write_yolo(Path("y")).glob("labels/val/*"):
        rows = [list(map(float, line.split())) for line in file.read_text().splitlines()]
        around = [(0, -0.5), (0.5, 0.1), (0.2, 0.5), (-0.5, 0), (-0.2, -0.2)][:points]
        lines = [
            f"{c:.0f} " + " ".join(f"{x + a * w} {y + b * h}" for a, b in around)
            for c, x, y, w, h in rows
        ]
        file.write_text("\n".join(lines))
    assert objects("y") == expected()
    assert "upright bounding boxes" in report(cli, "y")


def test_keypoints_are_no_polygon():
    for file in write_yolo(Path("y")).glob("labels/val/*"):
        file.write_text(file.read_text().replace("\n", " 0.1 0.1 0.9 0.9\n"))
    write(Path("y/data.yaml"), f"val: images/val\nkpt_shape: [2, 2]\n{NAMES}")
    assert objects("y") == expected()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("validation: images/val", ""),
        ("valid: images/val\nnc: '4'", ""),
        ("val: list.txt", ""),
        ("val: E:\\work\\y\\images\\val", "paths point to another place"),
        ("path: /content/datasets/y\nval: images/val", "paths point to another place"),
        ("val: images/val\nnight: images/nigth", "night: none of its images exist"),
    ],
)
def test_a_yaml_of_any_name_and_its_keys(text, said, cli):
    (write_yolo(Path("y")) / "data.yaml").unlink()
    write(Path("y/list.txt"), "".join(f"y/images/val/p{n}.png\n" for n in range(4)))
    write(Path("y/Harbour.yml"), f"train: images/train\n{text}\n{NAMES}")
    write(Path("y/hyp.yaml"), "lr0: 0.01")
    assert objects("y") == expected()
    assert (said or "Warnings: 0") in report(cli, "y")


def test_further_keys_are_splits_and_classes_need_no_names():
    write(write_yolo(Path("y")) / "data.yaml", "train: images/train\nminival: images/val\nnc: 4")
    dataset = open_dataset(Path("y"))
    assert (list(dataset.readers), dataset.classes[3]) == (["train", "minival"], "class_3")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"val: images/val\nnc: 5\n{NAMES}", "`nc` is 5, and `names` has 4"),
        (f"val: images/val\nvalid: images/train\n{NAMES}", "two keys give the split 'val'"),
        ("val: images/val\nnc: four", "must be the number of classes"),
    ],
)
def test_a_contradiction_is_refused(text, message):
    with pytest.raises(BadInputError, match=message):
        open_dataset(write(write_yolo(Path("y")) / "data.yaml", text))


def relabelled(folder):
    for file in Path(folder).glob("labels/val/*"):
        file.write_text("3 0.5 0.5 0.25 0.25")
    return {("tank", 36, 36, 24, 24)}


@pytest.mark.parametrize("link", ["images", "images/val"])
def test_linked_images_keep_their_own_labels(link):
    shutil.copytree(write_yolo(Path("v1")), "v2")
    shutil.rmtree(f"v2/{link}")
    Path("v2", link).symlink_to(Path("v1", link).resolve())
    own = relabelled("v2")
    assert {found[1:] for found in objects("v2")} == own
    assert objects("v1") == expected()


@pytest.mark.parametrize(
    "text", ["path: {}\nval: images/val", "val: {}/images/val", "val: val.txt"]
)
def test_a_copy_whose_paths_name_the_original_reads_itself(text, cli):
    original = write_yolo(Path("v1")).resolve()
    write(original / "data.yaml", f"{text.format(original)}\n{NAMES}")
    write(original / "val.txt", "".join(f"{original}/images/val/p{n}.png\n" for n in range(4)))
    shutil.copytree("v1", "v2")
    own = relabelled("v2")
    assert {found[1:] for found in objects("v2")} == own
    assert "paths point to another place" in report(cli, "v2")
    assert "Warnings: 0" in report(cli, "v1")


def test_a_file_alone_has_the_name_of_the_data_that_it_names():
    text = f"path: {write_yolo(Path('v1')).resolve()}\nval: images/val\n{NAMES}"
    assert open_dataset(write(Path("v2/data.yaml"), text)).title == "v1"
    shutil.copytree("v1/images", "v2/images")
    with pytest.raises(BadInputError, match="either could be meant"):
        open_dataset(write(Path("v2/other.yaml"), text))


@pytest.mark.parametrize(
    ("path", "message"),
    [("photos", "layouts are COCO JSON"), ("a.mp4", "this is a video"), ("a.zip", "Unpack it")],
)
def test_what_is_no_dataset_is_named_for_what_it_is(path, message, cli):
    for name in ("photos/a.jpg", "a.mp4", "a.zip"):
        write(Path(name), "x")
    error = report(cli, path, status=2)
    assert message in error
    assert "data get" not in error


@pytest.mark.parametrize("write_layout", [write_voc, write_yolo])
def test_a_new_layout_trains_and_scores(write_layout, rows):
    write_layout(Path("d"))
    row = rows("run tiny.yaml --data d --only Full --measure accuracy")["Full"]
    assert [split["images"] for split in row["data"]["splits"].values()] == [8, 4]


def test_images_of_one_name_in_several_folders(cli, rows):
    root = Path("y")
    for kind, suffix in (("images", "png"), ("labels", "txt")):
        for number, path in enumerate(
            sorted((write_yolo(root) if kind == "images" else root).glob(f"{kind}/val/*"))
        ):
            (folder := path.parent / "ab"[number % 2]).mkdir(exist_ok=True)
            path.rename(folder / f"DJI_{number // 2}.{suffix}")
    for number, file in enumerate(sorted(root.glob("labels/val/*/*"))):
        file.write_text(f"{number % 2} 0.5 0.5 {0.95 - number / 10} 0.95")
    options = "tiny.yaml --data y --only Full"
    ap = rows(f"run {options} --measure accuracy")["Full"]["ap"]
    cli(f"predictions {options} -o r.json")
    cli(f"predictions {options} -o r.zip")
    cli(f"predict {options} y/images/val --conf 0 --no-draw")
    for file in ("r.json", "r.zip"):
        assert api.score("y", file).scores["coco"].values["ap"] == pytest.approx(ap) != 0
    assert api.score("y", "predicted/predictions.json").detections > 100
    entry = {"image_id": "DJI_0", "category_id": 0, "bbox": [1, 1, 9, 9], "score": 1}
    with pytest.raises(BadInputError, match="with its folder, as 'a/DJI_0'"):
        api.score("y", write(Path("bare.json"), json.dumps([entry])))
