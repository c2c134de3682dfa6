"""What `doctor` asks of a worker: facts of a device, and its results beside the CPU's."""

import shutil
import subprocess

import numpy as np
import torch
from torch import Tensor

from fbrt_bench.detectors import registry
from fbrt_bench.detectors.initial import initialize
from fbrt_bench.inference.devices import choose_device, describe_device, prepare_device
from fbrt_bench.inference.predictor import Predictor
from fbrt_bench.measure import speed
from fbrt_bench.measure.pace import trainer_on_scenes
from fbrt_bench.measure.timing_lock import TimingLock
from fbrt_bench.models.placement import as_input
from fbrt_bench.spec.execution import Step
from fbrt_bench.spec.model import ModelSettings
from fbrt_bench.spec.settings import EvalSettings, Settings, SpeedSettings, TrainSettings
from fbrt_bench.training.schedule import Rates
from fbrt_bench.training.state import TrainState

_CPU = torch.device("cpu")
_SMALL = ModelSettings(scale="n")
_BRIEF = TrainSettings(imgsz=96, nominal_batch=None, head_bias="data")
_SETTINGS = Settings(model=_SMALL, train=_BRIEF)


def describe(device_name: str) -> dict[str, object]:
    """Return the device, with its memory and CUDA's versions if it has them."""
    device = choose_device(device_name)
    facts: dict[str, object] = describe_device(device).model_dump()
    if device.type == "cuda":
        properties = torch.cuda.get_device_properties(device)
        facts |= {"memory_bytes": properties.total_memory, "cuda": torch.version.cuda}
        facts |= {"capability": f"{properties.major}.{properties.minor}"}
        facts |= {"cudnn": torch.backends.cudnn.version()}
    return facts


def nvidia_driver() -> str | None:
    """Return the driver's version and its GPUs, even if torch cannot use them."""
    if not shutil.which("nvidia-smi"):
        return None
    command = ["nvidia-smi", "--query-gpu=driver_version,name", "--format=csv,noheader"]
    answer = subprocess.run(command, capture_output=True, text=True, timeout=20)
    return "; ".join(dict.fromkeys(answer.stdout.strip().splitlines())) or None


def _one_step(device: torch.device, *, amp: bool = False, exact: bool = False) -> list[Tensor]:
    """A batch's loss terms, and how far its step moves the weights; if `exact`, in float64."""
    trainer = trainer_on_scenes(_SETTINGS, device, amp=amp, step="eager")
    state, loader = trainer.setup(initialize(trainer.settings, trainer.split, 0, None)[0])
    if exact:
        state = TrainState(state.network, _BRIEF, device, amp=False, dtype=torch.float64)

    def weights() -> Tensor:
        return torch.cat([weight.detach().flatten() for weight in state.learned]).cpu().double()

    before = weights()
    terms = state.learn(next(loader.epoch(0)), Rates(0.01, 0.01, _BRIEF.momentum, 1))
    return [torch.stack(list(terms.values())).cpu().double(), weights() - before]


def training_errors(device_name: str, amp: bool) -> list[float]:
    """Return how far the loss and a step are from the CPU's in float64, as shares of those."""
    prepare_device(device := choose_device(device_name))
    both = zip(_one_step(device, amp=amp), _one_step(_CPU, exact=True), strict=True)
    return [float((found - exact).norm() / exact.norm()) for found, exact in both]


def prove_step(device_name: str, amp: bool, step: Step) -> None:
    """Raise unless a replayed or compiled step is the eager one, as at the start of a training."""
    prepare_device(device := choose_device(device_name))
    trainer = trainer_on_scenes(_SETTINGS, device, amp=amp, step=step)
    trainer.prove(*trainer.setup(initialize(trainer.settings, trainer.split, 0, None)[0]))


@torch.inference_mode()
def runtime_error(device_name: str, runtime: str, precision: str) -> float:
    """Return a runtime's error in two images' logits, as a share of their spread on the CPU."""
    prepare_device(device := choose_device(device_name))
    how = SpeedSettings.model_validate({"runtime": runtime, "precision": precision})
    with torch.inference_mode(False):
        network = registry.untrained(_SMALL, 4)
        predictor = Predictor(network, Settings(speed=how), 100, device)
    errors = []
    for pixels in np.random.default_rng(0).integers(256, size=(2, 1, 128, 128, 3), dtype=np.uint8):
        expected = network(as_input(torch.from_numpy(pixels), _CPU)).logits
        images = predictor.prepare(list(pixels))
        outputs = predictor.forward(images)
        predictor.suppress(predictor.decode(images, outputs))
        error = outputs.logits.float().cpu() - expected
        errors.append(error.norm() / (expected - expected.mean(dim=1, keepdim=True)).norm())
    return float(torch.stack(errors).max())


def frames_per_second(device_name: str, model: ModelSettings, runtime: str) -> float:
    """Time a network alone at 640 px, as `run` does."""
    prepare_device(device := choose_device(device_name))
    settings, network = Settings(eval=EvalSettings(conf=0)), registry.untrained(model, 10)
    subject = speed.Subject(Predictor(network, settings, 0, device, runtime=runtime), 640)
    with (lock := TimingLock(lambda: None)).shared(), lock.exclusive():
        return 1000 / speed.time_together([subject])[0].median_ms
