"""Ultralytics' side of each benchmark. Each returns seconds for an image."""

import os
import sys
import time
from functools import cache, partial

import numpy as np
import torch
from workload import KEPT, mosaics, seconds_each, trained

THREADS = torch.get_num_threads()
os.environ |= {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"], sys.stdout = None, sys.stderr

import ultralytics.engine.trainer  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.cfg import get_cfg  # noqa: E402
from ultralytics.data import build_yolo_dataset  # noqa: E402
from ultralytics.nn.tasks import DetectionModel  # noqa: E402
from ultralytics.utils import torch_utils  # noqa: E402

from fbrt_bench.data.known import VISDRONE  # noqa: E402
from fbrt_bench.detectors import authors  # noqa: E402

torch_utils.NUM_THREADS = THREADS  # it would leave a core unused
ultralytics.engine.trainer.check_amp = lambda model: (
    next(model.parameters()).is_cuda
)  # it downloads
NAMES = dict(enumerate(VISDRONE.classes))


def network(workload):
    """Its YOLOv8-N with our weights."""
    model, ours = DetectionModel("yolov8n.yaml", nc=10, verbose=False), trained(workload).detector
    names = authors.translate({name: name for name in model.state_dict()}, ours)
    model.load_state_dict({names[own]: value for own, value in ours.state_dict().items()}, False)
    model.names, model.args = NAMES, get_cfg()
    return model


def checkpoint(workload, export=None, int8=False):
    path = workload.root / "best.pt"
    if not path.exists():
        torch.save({"model": network(workload), "train_args": {"task": "detect"}}, path)
    if not export:
        return YOLO(path)
    note = path.with_name(f"{export}-{int8}.txt")  # holds the path of an earlier export
    if not note.exists():
        more = {"simplify": int8} if export == "onnx" else {}  # simplifying needs onnxslim
        if int8:
            more |= {"quantize": 8, "data": workload.root / "data.yaml", "split": "train"}
        note.write_text(
            str(YOLO(path).export(format=export, imgsz=(384, 640), device="cpu", **more))
        )
    return YOLO(note.read_text(), task="detect")


def pipeline(workload, **settings):
    data = {"names": NAMES, "nc": 10, "channels": 3}
    images = str(workload.root / "train/images")
    dataset = build_yolo_dataset(get_cfg(overrides=settings), images, 4, data)
    batches = np.random.default_rng(0).permutation(len(dataset)).reshape(-1, 4).tolist()
    return seconds_each(lambda batch: dataset.collate_fn([dataset[i] for i in batch]), batches) / 4


def loss(workload):
    criterion = network(workload).init_criterion()
    maps = [torch.empty(4, 1, side, side) for side in (80, 40, 20)]
    cases = []
    for (xyxy, label, image), outputs in mosaics(workload):
        centred = torch.cat([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]], 1) / 640
        boxes, scores = (raw.transpose(1, 2).contiguous().requires_grad_() for raw in outputs)
        labels = {"bboxes": centred, "cls": label[:, None].float(), "batch_idx": image.float()}
        cases.append(({"boxes": boxes, "scores": scores, "feats": maps}, labels))

    def step(case):
        torch.autograd.grad(criterion(*case)[0].sum(), [case[0]["boxes"], case[0]["scores"]])

    return seconds_each(step, cases, 3) / 4


def epoch(workload, scale, batch, **settings):
    marks, model = [], YOLO(f"yolov8{scale}.yaml")

    def mark(trainer):
        marks.append(time.perf_counter())
        if len(marks) == 4:
            raise StopIteration(len(trainer.train_loader.dataset))

    for event in ("on_train_epoch_start", "on_train_epoch_end"):
        model.add_callback(event, mark)
    recipe = {"epochs": 300, "optimizer": "SGD", "batch": batch, "val": False, "save": False}
    places = {"data": workload.root / "data.yaml", "project": workload.root / "runs"}
    try:
        model.train(device=workload.device, plots=False, **recipe, **places, **settings)
    except StopIteration as stop:
        return (marks[3] - marks[2]) / stop.value


@cache
def prepared(workload, export=None, int8=False, **settings):
    """Return a function from a picture to its boxes, and the pictures."""
    model = checkpoint(workload, export, int8)
    pictures = [np.ascontiguousarray(picture[..., ::-1]) for picture in workload.pictures()]
    settings |= {
        "device": workload.device,
        "max_det": KEPT,
        "conf": workload.conf,
        "verbose": False,
    }
    settings |= {"imgsz": (384, 640)} if export else {}
    return partial(model.predict, **settings), pictures


def boxes(workload, **settings):
    return seconds_each(*prepared(workload, **settings))


def validation(workload, export=None, **settings):
    places = {"data": workload.root / "data.yaml", "project": workload.root / "runs"}
    settings |= {"device": workload.device, "max_det": KEPT, "plots": False}

    def validate(_):
        checkpoint(workload, export).val(**places, **settings)

    return seconds_each(validate, [0]) / len(workload.split("val"))
