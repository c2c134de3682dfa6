"""Fetching VisDrone: resumable downloads, and splits that appear only once they are verified."""

import tempfile
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import requests
from filelock import FileLock

from fbrt_bench.data.known import VISDRONE
from fbrt_bench.data.layouts import visdrone
from fbrt_bench.data.problems import raise_errors
from fbrt_bench.errors import BadInputError, JobError
from fbrt_bench.limits import check_size

MIRROR = "https://github.com/ultralytics/assets/releases/download/v0.0.0"
TERMS = (
    f"{VISDRONE.title} was collected and labelled by the AISKYEYE team, Tianjin University. "
    "It is licensed for research use."
)
BY_HAND = {
    "uavdt": "UAVDT is for research use, and its authors (Du et al., ECCV 2018) hand it out "
    "themselves. Fetch UAV-benchmark-M.zip and UAV-benchmark-MOTD_v1.0.zip from "
    "https://sites.google.com/view/grli-uavdt, and unpack both in {folder}.",
    "aitod": "AI-TOD is licensed CC BY-NC-SA 4.0, and some of its images must be built from xView. "
    "Fetch AI-TOD_wo_xview and xView's training set and run the aitodtoolkit, as "
    "https://github.com/jwwangchn/AI-TOD describes. Put the annotations/ and images/ that it makes "
    "in {folder}.",
}
_TIMEOUT = 60


@dataclass(frozen=True)
class Archive:
    """One split's zip file on the mirror."""

    split: str
    url: str
    size: int | None
    """None if the mirror does not say."""


def missing_archives(root: Path) -> list[Archive]:
    """Ask the mirror about each split that is not yet under `root`."""
    archives = []
    for split in VISDRONE.official_counts:
        if split not in visdrone.find_splits(root):
            url = f"{MIRROR}/{VISDRONE.title}-{split}.zip"
            try:
                response = requests.head(url, allow_redirects=True, timeout=_TIMEOUT)
                response.raise_for_status()
            except requests.RequestException as error:
                raise JobError(
                    f"{url} cannot be reached ({type(error).__name__}). "
                    f"Download it on another machine and unpack it in {root}."
                ) from error
            length = response.headers.get("Content-Length", "")
            archives.append(Archive(split, url, int(length) if length.isdecimal() else None))
    return archives


def fetch(archive: Archive, root: Path, on_bytes: Callable[[int], None]) -> None:
    """Download, unpack and verify a split; `on_bytes` is told how much of it is here."""
    target = root / f"{VISDRONE.title}-{archive.split}"
    partial = root / f".{target.name}.zip"
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(partial.with_suffix(".lock")):
        if archive.split in visdrone.find_splits(root):
            return
        _download(archive, partial, on_bytes)
        try:
            _unpack(archive.split, partial, target)
        except (zipfile.BadZipFile, zlib.error, BadInputError) as error:
            partial.unlink()
            raise JobError(f"{archive.url} arrived damaged ({error}). Try again.") from error
        partial.unlink()


def _download(archive: Archive, path: Path, on_bytes: Callable[[int], None]) -> None:
    with path.open("ab") as file:
        if archive.size and file.tell() >= archive.size:
            return
        try:
            rest = {"Range": f"bytes={file.tell()}-"}
            with requests.get(archive.url, headers=rest, stream=True, timeout=_TIMEOUT) as response:
                if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                    return  # all of it is here
                response.raise_for_status()
                if response.status_code != HTTPStatus.PARTIAL_CONTENT:
                    file.truncate(file.seek(0))
                for chunk in response.iter_content(1 << 16):
                    file.write(chunk)
                    on_bytes(file.tell())
        except requests.RequestException as error:
            raise JobError(
                f"The download of {archive.url} stopped ({type(error).__name__}). "
                "Run the command again to resume."
            ) from error


def _unpack(split: str, archive: Path, target: Path) -> None:
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".") as scratch:
        unpacked = Path(scratch, target.name)
        check_size(archive)
        with zipfile.ZipFile(archive) as files:
            files.extractall(unpacked)  # drops ".." and absolute paths, and makes no links
        if not (folder := visdrone.find_splits(Path(scratch)).get(split)):
            raise BadInputError("it has no images and annotations")
        read = visdrone.read_split(folder, split)
        raise_errors(read.problems)
        if not read.pictures.sizes.all():
            raise BadInputError("an image is missing or unreadable")
        found, expected = (len(read), len(read.objects)), VISDRONE.official_counts[split]
        if found != expected:
            raise BadInputError(f"it has {found} images and boxes, where {expected} are expected")
        folder.rename(target)
