"""Exiting cleanly on Ctrl-C and SIGTERM."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class Stopped(KeyboardInterrupt):
    """A signal asked the process to exit."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.status = 128 + number


@contextmanager
def handling(numbers: Iterable[int], handler: Callable[[int], None]) -> Iterator[None]:
    """Give some signals to a handler during a block. Only the main thread gets any."""
    main = threading.current_thread() is threading.main_thread()
    # One that is ignored stays so, as Ctrl-C is for a command in the background.
    heeded = [n for n in numbers if main and signal.getsignal(n) not in (signal.SIG_IGN, None)]
    before = {n: signal.signal(n, lambda n, _: handler(n)) for n in heeded}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, earlier)


def stop(number: int) -> None:
    """A handler that unwinds the program, so that each part can save what it has."""
    raise Stopped(number)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold signals back until the end of a block that must be done whole."""
    held: list[int] = []
    with handling(SIGNALS, held.append):
        yield
    for number in held[:1]:
        signal.raise_signal(number)
