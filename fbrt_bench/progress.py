"""Progress on stderr: a bar for the job in hand and one for the suite, each with its time left."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from rich import progress
from rich.console import Console
from rich.table import Column

from fbrt_bench.spec.pace import describe_seconds

_LOG_SECONDS = 60


class Update(NamedTuple):
    """What a worker tells the command about its job."""

    began: bool = False
    advanced: int = 0
    skipped: int = 0
    """Steps that an earlier command did, which do not count towards the pace."""
    message: str | None = None
    status: tuple[str, str] | None = None
    """The bar's new text, and the detail that a log file gets after it."""
    noted: Mapping[str, object] | None = None
    """Fields of the job's stored status."""


class Display:
    """Bars on a terminal. A log file gets a line for each job and epoch, and one a minute."""

    def __init__(self, console: Console, title: str) -> None:
        self._console = console
        label = Column(no_wrap=True, overflow="ellipsis", max_width=36)
        self._bars = progress.Progress(
            progress.TextColumn("{task.description}", markup=False, table_column=label),
            progress.BarColumn(bar_width=None),
            progress.TaskProgressColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            "left",
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=2,
            speed_estimate_period=3600,
            disable=not (console.is_interactive and console.file.isatty()),
        )
        self._job = self._bars.add_task("", visible=False)
        self._suite = self._bars.add_task(title, total=None, visible=False)
        self._worth, self._begun, self._logged = 0.0, "", console.get_time()

    @contextmanager
    def shown(self) -> Iterator[None]:
        """Show the bars while a block runs."""
        self._bars.start()
        try:
            yield
        finally:
            if not self._bars.disable:
                self._bars.stop()

    def lane(self) -> "Display":
        """Return a display with its own bar, for a job that runs beside others."""
        lane = copy.copy(self)
        lane._job = self._bars.add_task("", visible=False)
        return lane

    def expect(self, work: float) -> None:
        """Start the suite's bar, with all its work in the unit of `begin`'s `worth`."""
        self._bars.reset(self._suite, total=work, visible=work > 0)

    def begin(
        self, description: str, steps: int | None, worth: float = 0, *, logged: bool = True
    ) -> None:
        """Start a job's bar. Each step of the job adds `worth` to the suite's bar.

        Checks of the input pass `logged=False`, so that an error message is the only output.
        """
        self._worth = worth
        self._bars.reset(self._job, total=steps, description=description, visible=True)
        if logged and self._bars.disable and description != self._begun:
            self.log(description)
        self._begun = description

    def end(self) -> None:
        """Hide the job's bar."""
        self._bars.update(self._job, visible=False)

    def advance(self, steps: int = 1) -> None:
        """Note finished steps of the job."""
        self._bars.advance(self._job, steps)
        if self._worth:
            self._bars.advance(self._suite, steps * self._worth)
        if self._bars.disable and self._console.get_time() - self._logged > _LOG_SECONDS:
            job = self._bars.tasks[self._job]
            left = (
                f", about {describe_seconds(job.time_remaining)} left" if job.time_remaining else ""
            )
            self.log(f"{self._begun}: {job.percentage:.0f}%{left}")

    def reach(self, steps: int) -> None:
        """Note how many steps of the job are finished in all."""
        self.advance(steps - int(self._bars.tasks[self._job].completed))

    def log(self, message: str) -> None:
        """Print a line that stays."""
        self._logged = self._console.get_time()
        self._console.print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show(self, update: Update) -> None:
        """Show what a worker has reported."""
        if update.message is not None:
            self.log(update.message)
        if update.advanced:
            self.advance(update.advanced)
        for bar, worth in ((self._job, 1), (self._suite, self._worth)) if update.skipped else ():
            completed = self._bars.tasks[bar].completed + update.skipped * worth
            self._bars.reset(bar, completed=int(completed))
        if update.status and self._bars.disable:
            self.log(": ".join(update.status))
        elif update.status:
            self._bars.update(self._job, description=update.status[0])
