"""Importing Ultralytics so that it installs, sends and prints nothing, and changes nothing else."""

import logging
import os
import sys
from contextlib import redirect_stdout
from unittest import mock

import cv2
import numpy as np
import torch
from PIL import Image

from fbrt_bench.files import cache_folder

# Many versions, such as 8.3.165 and 8.4.36, accept only the word "true".
_SWITCHES = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_VERBOSE": "false"}


def import_quietly() -> None:
    """Import Ultralytics with its offline switches set, and undo its patches to other libraries."""
    folder = cache_folder() / "ultralytics"
    folder.mkdir(parents=True, exist_ok=True)
    threads, opencv_threads = torch.get_num_threads(), cv2.getNumThreads()
    with (
        mock.patch.dict(os.environ, _SWITCHES, YOLO_CONFIG_DIR=str(folder)),
        mock.patch.object(Image, "open", Image.open),
        mock.patch.object(torch, "save", torch.save),
        np.printoptions(),
        redirect_stdout(sys.stderr),
    ):
        import ultralytics.models.yolo.detect  # noqa: F401
    torch.set_num_threads(threads)
    cv2.setNumThreads(opencv_threads)
    logging.getLogger("ultralytics").setLevel(logging.CRITICAL)
