"""ONNX files as rows, and INT8. The network has learned the demo, so that its AP can tell."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import needs_ultralytics

from fbrt_bench import api
from fbrt_bench.data import scenes
from fbrt_bench.detectors import authors, registry
from fbrt_bench.detectors.files import read_contents
from fbrt_bench.spec.libraries import NNCF, ONNX
from fbrt_bench.spec.model import ModelSettings

pytestmark = pytest.mark.skipif(not ONNX.installed, reason="needs ONNX Runtime")
YOLOV8 = {"scale": "n", "rr": False, "fcm": False, "mkp": False}
MMDET = {
    "resize": "corner",
    "pad": "mean",
    "channels": "bgr",
    "mean": [104, 116, 124],
    "std": [57, 57, 58],
}


@pytest.fixture(scope="module")
def _exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    suite = {"profile": "demo", "variants": [{"name": "A", "model": YOLOV8}]}
    [row] = (
        api.run(suite, results=folder / "first", measures="accuracy", progress=False).suites[0].rows
    )
    shutil.copy(row.runs[0].weights, folder / "w.safetensors")
    api.export(folder / "w.safetensors", folder / "w.onnx")
    return folder


@pytest.fixture
def measure(_exported, tmp_path, monkeypatch, rows, inline):
    """Runs rows beside the weights that `w.onnx` came from."""
    monkeypatch.chdir(shutil.copytree(_exported, tmp_path / "copy"))

    def run(*variants, measures="cost,accuracy", status=0):
        named = [{"name": str(number), **row} for number, row in enumerate(variants)]
        first = {"name": "Weights", "weights": "w.safetensors", "model": YOLOV8}
        Path("s.yaml").write_text(
            json.dumps(
                {
                    "profile": "demo",
                    "data": "demo",
                    "train": {"imgsz": 96},
                    "variants": [first, *named],
                }
            )
        )
        return list(rows("run s.yaml --measure", measures, status=status).values())

    return run


def refusal(cli, row):
    Path("bad.yaml").write_text(json.dumps({"profile": "demo", "variants": [{"name": "A", **row}]}))
    return " ".join(cli("run bad.yaml --measure cost,accuracy", status=2).stderr.split())


def rewritten(name, nodes, outputs, constants, metadata=(), before=()):
    """Our export with further nodes, which read `boxes` and `scores`."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    model = onnx.load("w.onnx")
    graph = model.graph
    for node in reversed(before):
        graph.node.insert(0, node)
        graph.input[0].name = node.input[0]
    graph.node.extend(nodes)
    graph.initializer.extend(
        numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items()
    )
    del graph.output[:], model.metadata_props[:]
    for output in outputs:
        kind = TensorProto.INT64 if output == "labels" else TensorProto.FLOAT
        graph.output.append(helper.make_tensor_value_info(output, kind, None))
    helper.set_model_props(model, dict(metadata))
    onnx.save(model, name)
    return {"weights": name}


def node(kind, inputs, output, **attributes):
    from onnx import helper

    return helper.make_node(kind, inputs.split(), [output], **attributes)


def as_mmdeploy():
    """It takes normalised BGR, and gives `dets` (1, n, 5) and `labels` (1, n) after its own NMS."""
    before = [node("Mul", "input std", "a"), node("Add", "a mean", "b"), node("Div", "b full", "c")]
    before.append(node("Gather", "c reverse", "images", axis=1))
    nodes = [
        node("Transpose", "scores", "by_class", perm=[0, 2, 1]),
        node("NonMaxSuppression", "boxes by_class most iou least", "chosen"),
        node("Gather", "chosen one", "label", axis=1),
        node("Gather", "chosen two", "place", axis=1),
        node("Gather", "boxes place", "kept", axis=1),
        node("GatherND", "by_class chosen", "score"),
        node("Reshape", "score column", "scored"),
        node("Concat", "kept scored", "dets", axis=2),
        node("Reshape", "label line", "labels"),
    ]
    constants = {key: np.float32(MMDET[key]).reshape(3, 1, 1) for key in ("mean", "std")}
    constants |= {"full": np.float32(255), "reverse": [2, 1, 0], "one": 1, "two": 2, "most": [100]}
    constants |= {
        "iou": np.float32([0.7]),
        "least": np.float32([0.001]),
        "column": [1, -1, 1],
        "line": [1, -1],
    }
    return rewritten("mm.onnx", nodes, ["dets", "labels"], constants, before=before)


def as_yolov5(metadata):
    """Centres and sizes, an objectness, and the classes' scores given that."""
    nodes = [
        node("MatMul", "boxes centring", "centred"),
        node("ReduceMax", "scores last", "best"),
        node("Div", "scores best", "given"),
        node("Concat", "centred best given", "output0", axis=2),
    ]
    centring = np.float32([[0.5, 0, -1, 0], [0, 0.5, 0, -1], [0.5, 0, 1, 0], [0, 0.5, 0, 1]])
    return rewritten("v5.onnx", nodes, ["output0"], {"centring": centring, "last": [2]}, metadata)


def test_our_export_is_a_row_with_the_ap_and_cost_of_its_weights(measure):
    api.export("w.safetensors", "three.onnx", batch=3)
    variants = {"weights": "w.onnx"}, {"weights": "three.onnx", "speed": {"runtime": "openvino"}}
    weights, *graphs = measure(*variants[: 1 + NNCF.installed], measures="cost,accuracy,speed")
    assert weights["ap50"] > 90
    from fbrt_bench.measure.cost import count_size

    size = count_size(read_contents(Path("w.safetensors")).model, 4, 96)
    for graph in graphs:
        assert graph["ap"] == pytest.approx(weights["ap"], abs=0.05)
        assert (graph["params"], graph["gflops"]) == pytest.approx(tuple(size.values()), rel=0.003)
        assert graph["fps"] > 0
        assert "96 px square" in graph["note"]


def test_other_layouts_give_the_same_ap(measure):
    names = {"names": str(dict(enumerate(scenes.CLASSES))), "stride": "32"}
    mmdeploy = as_mmdeploy() | {"classes": scenes.CLASSES, "onnx": MMDET}
    wrong = mmdeploy | {"onnx": MMDET | {"channels": "rgb"}}
    weights, *graphs, misread = measure(mmdeploy, as_yolov5(names), wrong)
    assert [graph["ap"] for graph in graphs] == pytest.approx([weights["ap"]] * 2, abs=0.05)
    assert misread["ap"] < weights["ap"] - 1


@needs_ultralytics
def test_ultralytics_exports_have_the_ap_of_their_checkpoint(measure):
    from fbrt_bench.spec.model import ModelSettings

    theirs, ours = (
        registry.build(ModelSettings(detector="yolov8n"), 4).inner,
        registry.build(ModelSettings(**YOLOV8), 4),
    )
    names, tensors = (
        authors.translate({n: n for n in theirs.state_dict()}, ours),
        read_contents(Path("w.safetensors")).tensors,
    )
    theirs.load_state_dict({names[own]: value for own, value in tensors.items()}, strict=False)
    theirs.names, forms = (
        dict(enumerate(scenes.CLASSES)),
        {"raw": {}, "nms": {"nms": True, "conf": 0.001}},
    )
    import ultralytics  # only now, since building a model has switched off its downloads

    for name, form in forms.items():
        torch.save({"model": theirs, "train_args": {"task": "detect"}}, f"{name}.pt")
        ultralytics.YOLO(f"{name}.pt").export(format="onnx", imgsz=96, simplify=False, **form)
    weights, raw, suppressed = measure(*({"weights": f"{name}.onnx"} for name in forms))
    assert raw["ap"] == pytest.approx(weights["ap"], abs=0.05)
    assert suppressed["ap"] == pytest.approx(
        weights["ap"], abs=0.5
    )  # its NMS keeps one class a box
    assert "conf=0.001, iou=0.7, with the NMS in its graph" in suppressed["note"]
    ultralytics.YOLO("nms.pt").export(format="onnx", imgsz=96, simplify=False, nms=True)
    assert measure({"weights": "nms.onnx"})[1]["settings"]["eval.conf"] == 0.25


def test_a_graph_with_its_own_nms_is_never_said_to_be_without(measure):
    row = as_mmdeploy() | {"classes": scenes.CLASSES, "onnx": MMDET}
    note = measure(row, measures="accuracy,speed")[1]["note"]
    assert (note.count("with the NMS in its graph"), note.count("without NMS")) == (2, 0)


def test_columns_and_captions_give_a_graphs_own_size_and_classes(measure, cli, rows):
    measure({"weights": "w.onnx"})
    suite = {"profile": "demo", "variants": [{"name": "A", "weights": "w.onnx"}]}
    Path("s.yaml").write_text(json.dumps(suite | {"eval": {"imgsz": 1280}}))
    assert rows("run s.yaml --measure cost,accuracy")["A"]["settings"]["eval.imgsz"] == 96
    caption = json.loads(cli("table s.yaml --format json").stdout)["caption"]
    assert "Params and GFLOPs: 96 px square, 4 classes" in caption
    line = "run s.yaml --measure accuracy --set eval.tile=64 --data demo --format json"
    assert "each scaled to 96 px square" in json.loads(cli(line).stdout)["caption"]
    own_size = {"weights": "w.onnx", "eval": {"imgsz": 1280}}
    assert "its graph takes only 96x96 px" in refusal(cli, own_size)


def test_a_graph_with_unsorted_nodes_has_the_same_cost(measure, rows):
    import onnx

    model = onnx.load("w.onnx")
    model.graph.node.reverse()
    onnx.save(model, "reversed.onnx")
    _, expected, actual = measure(
        *({"weights": f"{n}.onnx"} for n in ("w", "reversed")), measures="cost"
    )
    assert (actual["params"], actual["gflops"]) == (expected["params"], expected["gflops"])
    assert actual["gflops"] > 0
    for path in Path("results/cost").iterdir():  # as version 0.5 stored an unsorted graph
        record = json.loads(path.read_text())
        record["values"]["gflops"] = 0 if record["folded"] else record["values"]["gflops"]
        record["provenance"]["versions"]["fbrt-bench"] = "0.5.0"
        path.write_text(json.dumps(record))
    assert [rows("table s.yaml")["1"][key] for key in ("params", "gflops")] == [None, None]
    assert rows("run s.yaml --measure cost")["1"]["gflops"] == expected["gflops"]


def test_onnx_runtime_raises_instead_of_falling_back_to_the_cpu(measure, monkeypatch):
    from onnxruntime.capi import onnxruntime_pybind11_state as bindings

    from fbrt_bench.inference.engines.onnxruntime import _session

    session = _session(Path("w.onnx").read_bytes(), torch.device("cpu"), None)
    errors = iter([bindings.EPFail("the provider has failed")])

    def fail_once(*_):
        raise next(errors)

    monkeypatch.setattr(type(session._sess), "run", fail_once)
    with pytest.raises(bindings.EPFail):
        session.run(None, {"images": np.zeros((1, 3, 96, 96), np.float32)})


@needs_ultralytics
@pytest.mark.skipif(not NNCF.installed, reason="needs NNCF")
def test_openvino_leaves_the_box_decoding_of_an_ultralytics_graph_unquantized(
    tmp_path, monkeypatch
):
    from fbrt_bench.inference.engines.openvino import read_graph

    monkeypatch.chdir(tmp_path)
    network = registry.build(ModelSettings(detector="yolov8n"), 4).inner
    import ultralytics

    torch.save({"model": network, "train_args": {"task": "detect"}}, "w.pt")
    ultralytics.YOLO("w.pt").export(format="onnx", imgsz=64, simplify=False)
    graph = read_graph(Path("w.onnx").read_bytes(), lambda: iter(torch.rand(2, 1, 3, 64, 64)))
    [softmax] = [op for op in graph.get_ops() if op.get_type_name() == "Softmax"]
    pending, decoding_types = [softmax], set()
    while pending:
        decoding_types.add((operation := pending.pop()).get_type_name())
        pending += [t.get_node() for out in operation.outputs() for t in out.get_target_inputs()]
    assert "FakeQuantize" in {operation.get_type_name() for operation in graph.get_ops()}
    assert "FakeQuantize" not in decoding_types


def test_export_replaces_only_its_own_file_that_no_row_reads(measure, cli):
    measure({"weights": "w.onnx"}, measures="cost")
    rewritten("theirs.onnx", [], ["boxes"], {})
    before = [Path(name).read_bytes() for name in ("w.onnx", "theirs.onnx")]
    line = "export s.yaml --only Weights -o"
    assert "this is an input" in cli(line, "w.onnx", status=2).stderr
    assert "not an ONNX model that `export`" in cli(line, "theirs.onnx", status=2).stderr
    assert [Path(name).read_bytes() for name in ("w.onnx", "theirs.onnx")] == before
    cli("export w.safetensors -o w.onnx --set speed.precision=fp16")
    assert Path("w.onnx").stat().st_size < 0.6 * len(before[0])


def test_nothing_is_guessed(measure, cli):
    bare, classes = as_yolov5({}), {"classes": scenes.CLASSES}
    assert "names no classes" in refusal(cli, bare)
    assert "Give resize, channels, mean, std, pad under" in refusal(cli, bare | classes)
    assert "output0 (1, 189, 9), which is not a layout" in refusal(
        cli, bare | {"classes": ["a"], "onnx": MMDET}
    )
    assert "needs the runtime" in refusal(cli, {"weights": "w.onnx", "speed": {"runtime": "lean"}})
    assert "cannot start from an ONNX file" in refusal(cli, {"init": "w.onnx"})
    Path("cut.onnx").write_bytes(Path("w.onnx").read_bytes()[:9000])
    assert "not a whole ONNX file" in refusal(cli, {"weights": "cut.onnx"})


def test_an_operator_that_is_not_counted_is_named(measure):
    nodes = [
        node("Einsum", "scores mixing", "mixed", equation="bpc,cd->bdp"),
        node("Transpose", "boxes", "across", perm=[0, 2, 1]),
    ]
    nodes.append(node("Concat", "across mixed", "output0", axis=1))
    row = rewritten("odd.onnx", nodes, ["output0"], {"mixing": np.eye(4, dtype=np.float32)})
    odd = measure(row | {"classes": scenes.CLASSES, "onnx": MMDET}, measures="cost")[1]
    assert odd["gflops"] is None
    assert "the cost of Einsum is not known" in odd["note"]


def test_exports_in_other_precisions_and_shapes(measure, cli):
    forms = {"fp16": "--precision fp16", "int8": "--precision int8 --data demo", "any": "--dynamic"}
    for name, form in forms.items():
        cli(f"export w.safetensors -o {name}.onnx {form}")
    weights, half, eighth, dynamic = measure(*({"weights": f"{name}.onnx"} for name in forms))
    assert dynamic["ap"] == pytest.approx(weights["ap"], abs=0.05)
    assert half["ap"] == pytest.approx(weights["ap"], abs=0.5)
    assert weights["ap"] != eighth["ap"] > 0.95 * weights["ap"]
    assert "in fp32 with fp16 weights" in half["note"]
    assert "in int8" in eighth["note"]
    sizes = [Path(f"{name}.onnx").stat().st_size / Path("w.onnx").stat().st_size for name in forms]
    assert sizes == pytest.approx([0.5, 0.28, 1], abs=0.04)
    assert "as --data" in cli("export w.safetensors --precision int8", status=2).stderr


@pytest.mark.parametrize("runtime", ["onnxruntime", "lean-openvino"])
def test_int8_is_scored_as_it_is_quantised(measure, cli, runtime):
    if "openvino" in runtime and not NNCF.installed:
        pytest.skip("needs NNCF")
    row = {
        "weights": "w.safetensors",
        "model": YOLOV8,
        "speed": {"runtime": runtime, "precision": "int8"},
    }
    weights, quantised = measure(row, measures="accuracy")
    assert weights["ap"] != quantised["ap"] > 0.95 * weights["ap"]
    assert "int8 that is calibrated on train" in quantised["note"]
    assert "int8 needs a CPU and one of" in refusal(cli, row | {"speed": {"precision": "int8"}})


def test_int8_is_never_calibrated_on_the_scored_images(project, cli):
    line = "run tiny.yaml --runtime onnxruntime --set speed.precision=int8 --set eval.split=train"
    assert "calibrated on the images that it is scored on" in cli(line, status=2).stderr
