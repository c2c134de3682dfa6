"""Where and how jobs run. Of these options, only the kind of device affects a result's key."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from fbrt_bench.errors import BadInputError, suggest

MAX_TOGETHER = 16
EXECUTORS = ("local", "slurm")

Step = Literal["eager", "replayed", "compiled"]
"""How a training step runs. Only CUDA replays one, and does so with a compiled one too."""


@dataclass(frozen=True, kw_only=True)
class ExecutionOptions:
    """The options of `run` that do not choose results."""

    device: str = "auto"
    """One device, or several with commas between them."""
    compiled: bool = False
    eager: bool = False
    """Whether trainings go without CUDA graphs."""
    together: int | None = None
    """Workers on each device. By default one, but small trainings share a CPU's cores."""
    executor: str = "local"
    slurm: Sequence[str] = ()
    """Options of sbatch, as `partition=gpu`."""

    def __post_init__(self) -> None:
        if self.together is not None and not 1 <= self.together <= MAX_TOGETHER:
            raise BadInputError(f"--together {self.together}: give 1 to {MAX_TOGETHER}.")
        if self.executor not in EXECUTORS:
            raise BadInputError(
                f"--executor {self.executor}: unknown. {suggest(self.executor, EXECUTORS)}"
            )
        if self.eager and self.compiled:
            raise BadInputError("--eager and --compile contradict each other. Keep one.")
        if self.slurm and self.executor != "slurm":
            raise BadInputError("--slurm has no effect without --executor slurm. Add that.")

    @property
    def step(self) -> Step:
        """What trainings try first."""
        return "eager" if self.eager else "compiled" if self.compiled else "replayed"

    @property
    def devices(self) -> list[str]:
        """Return the devices. Timings run on the first."""
        return self.device.replace(",", " ").split() or [self.device]
