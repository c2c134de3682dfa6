"""A process that does one call at a time. If it dies, only that call is lost."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager
from functools import cache
from multiprocessing import connection
from pathlib import Path
from typing import Any
from unittest import mock

from fbrt_bench import stopping
from fbrt_bench.errors import JobError
from fbrt_bench.progress import Update

_STOPPED = 75  # the exit status after a signal, with all saved
_LOG_LINES = 500
_updates: Any = None


def report(update: Update) -> None:
    """In a worker: tell the command how the job goes."""
    _updates.put(update)


class Worker:
    """The command's side of a worker."""

    def __init__(self) -> None:
        self.output: deque[str] = deque(maxlen=_LOG_LINES)
        """The last lines that it printed."""
        self._folder = tempfile.TemporaryDirectory(prefix="fbrt-bench-", ignore_cleanup_errors=True)
        self._printed = Path(self._folder.name, "output").open("w+b")  # noqa: SIM115
        with _starting() as context:
            self._updates, others = context.SimpleQueue(), {*multiprocessing.active_children()}
            self._asked, self._ask_to_stop = context.Pipe(duplex=False)
            arguments = self._printed.name, dict(os.environ), self._updates, self._asked
            self._pool = ProcessPoolExecutor(1, context, _prepare, arguments)
            self._pool.submit(int)  # which starts the process
            self._processes = {*multiprocessing.active_children()} - others

    def submit(self, function: Callable[..., Any], *arguments: object) -> Future[Any]:
        """Start a call."""
        try:
            return self._pool.submit(_call, function, *arguments)
        except BrokenProcessPool as error:  # it died while it was idle
            (future := Future[Any]()).set_exception(error)
            return future

    def updates(self) -> Iterator[Update]:
        """Yield what it has reported and printed since the last time."""
        while not self._updates.empty():
            yield self._updates.get()
        for line in self._printed.read().decode(errors="replace").splitlines():
            self.output.append(line)
            yield Update(message=line)

    def result(self, future: Future[Any]) -> Any:
        """Wait for a call's value. The death of the process is a `JobError`."""
        try:
            return future.result()
        except BrokenProcessPool:
            self._pool.shutdown()
        status = next((process.exitcode for process in self._processes), None) or 0
        if status in (_STOPPED, -signal.SIGTERM):
            raise stopping.Stopped(signal.SIGTERM)
        if status >= 0:
            raise JobError(f"its process ended with status {status}")
        name = signal.Signals(-status).name
        hint = ", as happens when memory runs out" if name == "SIGKILL" else ""
        raise JobError(f"its process was killed by {name}{hint}")

    @staticmethod
    def close_all(workers: Sequence["Worker"]) -> None:
        """Wait for the workers to save and exit. A second Ctrl-C kills them."""
        with ExitStack() as stack:
            for worker in workers:
                stack.callback(worker._folder.cleanup)
                stack.callback(worker._printed.close)
                for process in worker._processes:
                    stack.callback(process.kill)
                # `terminate` would end a process on Windows at once, in the middle of its saving.
                stack.enter_context(worker._asked)
                stack.enter_context(worker._ask_to_stop).send(None)
            for worker in workers:
                worker._pool.shutdown()


@contextmanager
def _starting() -> Iterator[Any]:
    """Yield a multiprocessing context that does not affect the calling program's own use of it."""
    paths = os.pathsep.join(map(os.path.abspath, sys.path))
    # Otherwise a worker would run the calling script again, and import from the current folder.
    with mock.patch.dict(sys.modules["__main__"].__dict__, __spec__=None, __file__=None):
        if sys.platform != "linux":  # where torch is not known to survive a fork
            yield multiprocessing.get_context("spawn")
            return
        with mock.patch.dict(os.environ, PYTHONSAFEPATH="1", PYTHONPATH=paths):
            _server().ensure_running()
        connect = _server().connect_to_new_process
        with mock.patch("multiprocessing.forkserver.connect_to_new_process", connect):
            yield multiprocessing.get_context("forkserver")


@cache
def _server() -> Any:
    """Start our own fork server, so that our `preload` stays out of the calling program's."""
    from multiprocessing.forkserver import ForkServer

    (server := ForkServer()).set_forkserver_preload([f"{__package__}.preload"])
    return server


def _prepare(output: str, environment: dict[str, str], updates: Any, asked_to_stop: Any) -> None:
    global _updates
    _updates = updates
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    faulthandler.enable()
    # A library's loaders are forked on Linux. Under the other methods its locks, such as tqdm's,
    # would outlive a worker that is stopped, and Python would warn of them when the command ends.
    multiprocessing.set_start_method("fork" if sys.platform == "linux" else None, force=True)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the command passes Ctrl-C on
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if hasattr(signal, "SIGUSR2"):  # by which Slurm warns a job's processes of its time limit
        signal.signal(signal.SIGUSR2, lambda *_: signal.raise_signal(signal.SIGTERM))
    threading.Thread(target=_stop_when, args=[asked_to_stop], daemon=True).start()


def _stop_when(asked_to_stop: Any) -> None:
    """Wait until the command asks for that or ends, and then give this process SIGTERM."""
    command = multiprocessing.parent_process()
    connection.wait([asked_to_stop, *([command.sentinel] if command else [])])
    if sys.platform == "win32":  # where `os.kill` would bypass the handler
        signal.raise_signal(signal.SIGTERM)
    else:  # which also interrupts a main thread that is waiting
        os.kill(os.getpid(), signal.SIGTERM)


def _call(function: Callable[..., Any], *arguments: object) -> Any:
    signalled: list[int] = []

    def stop_once(number: int) -> None:  # a signal to the whole command arrives twice
        signalled.append(number)
        if len(signalled) == 1:
            stopping.stop(number)

    with stopping.handling([signal.SIGTERM], stop_once):
        try:
            return function(*arguments)
        except KeyboardInterrupt:
            os._exit(_STOPPED)
