"""Imported once, by the server that workers are forked from, so that a fresh worker is quick.

It holds none of our modules, so a worker runs the source that is on disk when it starts.
"""

import os
import signal

# The server must outlive a signal to the whole command, in order to report its workers' ends.
for _number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
    signal.signal(_number, signal.SIG_IGN)
for _stream in (1, 2):
    os.dup2(os.open(os.devnull, os.O_WRONLY), _stream)

import cv2  # noqa: E402, F401
import pydantic.main  # noqa: E402, F401
import torchvision  # noqa: E402, F401
