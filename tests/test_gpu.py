import pytest
import torch

from fbrt_bench.data import scenes
from fbrt_bench.data.cache import ImageCache
from fbrt_bench.detectors.registry import build, untrained
from fbrt_bench.inference import graphs
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import Settings, TrainSettings
from fbrt_bench.training.augment import Augmenter
from fbrt_bench.training.batches import Loader
from fbrt_bench.training.schedule import Rates
from fbrt_bench.training.state import TrainState

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
RATES = Rates(0.001, 0.001, 0.9, 1)


def learner_and_batches(device, *, amp, optimizer="sgd"):
    split, train = (
        scenes.open_scenes().read_split("val"),
        TrainSettings(imgsz=96, optimizer=optimizer),
    )
    source = Augmenter(split, ImageCache(split, 96), train)
    batches = list(Loader(augmenter=source, strides=(8, 16), seed=0, pinned=True).epoch(0))
    network = build(ModelSettings(scale="n"), 4)
    return TrainState(network, train, torch.device(device), amp=amp), batches


def test_the_loss_is_the_cpus():
    terms = []
    for device in ("cpu", "cuda"):
        state, batches = learner_and_batches(device, amp=False)
        terms.append({k: v.cpu() for k, v in state.learn(batches[0], RATES).items()})
    torch.testing.assert_close(*terms, rtol=0.02, atol=0)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_a_mixed_precision_step_never_waits_for_the_gpu(optimizer):
    state, batches = learner_and_batches("cuda", amp=True, optimizer=optimizer)
    state.learn(batches[0], RATES)
    torch.cuda.set_sync_debug_mode("error")
    try:
        terms = [term for batch in batches for term in state.learn(batch, RATES).values()]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(terms).isfinite().all()


@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_the_demo_learns_and_is_timed(rows, tmp_path, precision):
    line = f"run table5 --profile demo --only FBRT-YOLO-S --set speed.precision={precision}"
    row = rows(line, "--results", tmp_path)["FBRT-YOLO-S"]
    assert row["ap50"] > 30
    assert row["speed"]["device_kind"] == "cuda"


@pytest.mark.parametrize("runtime", ["cudagraph", "compiled", "lean"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 0.01), ("fp16", 0.5)])
@torch.inference_mode()
def test_a_runtime_gives_eager_logits_for_each_new_input(runtime, precision, tolerance):
    settings = Settings(speed={"runtime": runtime, "precision": precision})
    predictor = Predictor(untrained(ModelSettings(scale="n"), 4), settings, 9, torch.device("cuda"))
    for index in range(3):
        images = predictor.prepare([scenes.open_scenes().read_split("val").pictures.read(index)])
        logits = predictor.forward(images).logits, predictor.network(images).logits
        torch.testing.assert_close(*logits, atol=tolerance, rtol=0)


def test_compiled_trainings_pass_their_checks_and_learn_together(rows, tmp_path):
    line = "run table5 --profile demo --only FBRT-YOLO-S --set model.scale=n --seeds 0,1"
    row = rows(line, "--compile", "--together", 2, "--results", tmp_path)["FBRT-YOLO-S"]
    assert min(run["ap50"] for run in row["runs"]) > 30
    assert row["speed"]["runtime"] == "cudagraph"


def test_a_network_that_waits_is_refused_and_leaves_cuda_usable():
    replayed, ones = graphs.Replayed(lambda x: x * x.sum().item()), torch.ones(3, device="cuda")
    replayed(ones)
    with pytest.raises(graphs.NotReplayableError):
        replayed(ones)
    assert ones.sum().item() == 3
