"""`doctor`: whether this machine computes what the CPU does, and how fast."""

import math
import platform
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from fbrt_bench.api.suites import load
from fbrt_bench.data.known import VISDRONE
from fbrt_bench.errors import MissingError
from fbrt_bench.inputs import call_by_name
from fbrt_bench.machine import usable_cores
from fbrt_bench.report.diagnosis import Check, Diagnosis
from fbrt_bench.spec.execution import Step
from fbrt_bench.spec.libraries import ONNX, OPENVINO, SUBMITIT, TRANSFORMERS, ULTRALYTICS
from fbrt_bench.spec.pace import seconds_for
from fbrt_bench.spec.runtimes import RUNTIMES
from fbrt_bench.store.provenance import usual_versions
from fbrt_bench.store.records import Device
from fbrt_bench.workers import worker

# As shares of the CPU's result. An untrained network amplifies rounding, most in its gradient.
_LOSS, _MIXED_LOSS, _STEP = 0.002, 0.05, 0.05
_RUNTIME = {"fp32": 0.01, "fp16": 0.2}


class _DeviceWorker:
    """Asks a worker, which is replaced after a failure: CUDA's errors outlast their cause."""

    def __init__(self) -> None:
        self._worker: worker.Worker | None = None

    def ask(self, function: str, *arguments: object) -> Any:
        self._worker = self._worker or worker.Worker()
        try:
            name = f"fbrt_bench.measure.{function}"
            return self._worker.result(self._worker.submit(call_by_name, name, *arguments))
        except Exception:
            self.close()
            raise

    def close(self) -> None:
        if ended := self._worker:
            self._worker = None
            ended.close_all([ended])


def doctor(*, device: str = "auto", compiled: bool = False) -> Diagnosis:
    """Check a device against the CPU, and time it. With `compiled`, check torch.compile too."""
    optional = (ULTRALYTICS, TRANSFORMERS, ONNX, OPENVINO, SUBMITIT)
    libraries = usual_versions() | {one.module: one.version for one in optional if one.installed}
    machine: dict[str, Any] = {"platform": platform.platform(), "cores": usable_cores()}
    on_device, checks, speed = _DeviceWorker(), [], dict[str, Any]()

    def describe() -> str:
        machine["nvidia_driver"] = on_device.ask("diagnosis:nvidia_driver")
        machine.update(on_device.ask("diagnosis:describe", device))
        if machine["nvidia_driver"] and (machine["kind"], device) == ("cpu", "auto"):
            raise RuntimeError(
                "There is an NVIDIA driver, but torch sees no GPU. Install a CUDA build of torch, "
                "and check CUDA_VISIBLE_DEVICES."
            )
        return str(Device(**machine))

    def time_it(step: Step) -> str:
        speed.update(_speed(on_device, device, Device(**machine), step))
        return "see below"

    try:
        checks.append(_check("device", describe))
        if "kind" in machine:
            checks += _compare(on_device, device, Device(**machine), compiled)
            replays = any((c.name, c.state) == ("graph replay", "passed") for c in checks)
            checks.append(_check("speed", partial(time_it, "replayed" if replays else "eager")))
    finally:
        on_device.close()
    return Diagnosis(machine=machine, libraries=libraries, checks=checks, speed=speed)


def _check(name: str, work: Callable[[], Any], tolerance: float | None = None) -> Check:
    """`work` returns an error if there is a tolerance, and otherwise any detail."""
    try:
        found = work()
    except MissingError as error:
        return Check(name, "skipped", str(error))
    except Exception as error:
        return Check(name, "failed", " ".join(str(error).split())[:600] or type(error).__name__)
    if tolerance is None:
        return Check(name, "passed", found or "agrees with the eager step")
    if not math.isfinite(found):
        return Check(name, "failed", "Its result is not finite.")
    detail = f"off by {found:.3%}; {tolerance:.1%} is allowed"
    return Check(name, "passed" if found <= tolerance else "failed", detail, found, tolerance)


def _compare(
    on_device: _DeviceWorker, name: str, device: Device, compiled: bool
) -> Iterator[Check]:
    amp = device.has_mixed_precision
    errors = cache(partial(on_device.ask, "diagnosis:training_errors", name))
    yield _check("loss", lambda: errors(False)[0], _LOSS)
    yield _check("step", lambda: errors(False)[1], _STEP)
    if amp:
        yield _check("loss in mixed precision", lambda: errors(True)[0], _MIXED_LOSS)
    prove = partial(on_device.ask, "diagnosis:prove_step", name, amp)
    if device.kind == "cuda":
        yield _check("graph replay", partial(prove, "replayed"))
    if compiled:
        yield _check("compiled step", partial(prove, "compiled"))
    runtimes = [(runtime, "fp32") for runtime in RUNTIMES if runtime != "auto"]
    for runtime, precision in [*runtimes, *([("eager", "fp16")] if amp else [])]:
        facts, title = RUNTIMES[runtime], f"runtime {runtime}, {precision}"
        if device.kind not in facts.devices or (facts.library and not facts.library.installed):
            continue
        if runtime == "compiled" and not compiled:
            yield Check(title, "skipped", "it takes minutes; pass --compile")
        else:
            error = partial(on_device.ask, "diagnosis:runtime_error", name, runtime, precision)
            yield _check(title, error, _RUNTIME[precision])


def _speed(on_device: _DeviceWorker, name: str, device: Device, step: Step) -> dict[str, Any]:
    """A GPU's time does not follow GFLOPs, so there the heaviest row is timed as well."""
    [table5] = load("table5")
    rows = [variant.settings for variant in table5.variants]
    heaviest, ours, classes, amp = (
        rows[0],
        rows[-1],
        len(VISDRONE.classes),
        device.has_mixed_precision,
    )
    gflops = {s: on_device.ask("cost:count_size", s.model, classes, 640)["gflops"] for s in rows}
    paces = [
        (
            gflops[settings],
            on_device.ask("pace:seconds_per_image", settings, classes, name, amp, step),
        )
        for settings in ([ours] if device.kind == "cpu" else [ours, heaviest])
    ]
    images = VISDRONE.official_counts["train"][0] * ours.train.epochs
    runtime = "cudagraph" if step == "replayed" else "eager"
    return {
        "images_per_second": 1 / paces[0][1],
        "precision": "amp" if amp else "fp32",
        "step": step,
        "fps": on_device.ask("diagnosis:frames_per_second", name, ours.model, runtime),
        "runtime": runtime,
        "table5_seconds": images * sum(seconds_for(work, paces) for work in gflops.values()),
    }
