"""The versions, commit, hardware and time that every record carries."""

import json
import platform
import shutil
import subprocess
import sys
from datetime import UTC, datetime
from functools import cache
from importlib import metadata
from pathlib import Path

import fbrt_bench
from fbrt_bench.spec.libraries import DETECTORS
from fbrt_bench.store.records import Device, Provenance

_LIBRARIES = ("torch", "torchvision", "numpy", "opencv-python-headless", "pycocotools", "fvcore")


def now() -> str:
    """The time in UTC, as text that sorts."""
    return datetime.now(UTC).isoformat(timespec="microseconds")


def provenance(device: Device) -> Provenance:
    """The provenance of work that ends now."""
    return Provenance(
        time=now(),
        versions=_versions(),
        commit=_commit(),
        platform=f"{platform.system()} {platform.machine()}",
        device=device,
    )


def _versions() -> dict[str, str]:
    optional = {library.module: library for library in DETECTORS.values()}
    return usual_versions() | {k: v.version for k, v in optional.items() if k in sys.modules}


@cache
def usual_versions() -> dict[str, str]:
    """Those of Python, of this package and of the libraries that it always uses."""
    found = {name: d.version for name in _LIBRARIES for d in metadata.distributions(name=name)}
    return {"fbrt-bench": fbrt_bench.__version__, "python": platform.python_version(), **found}


@cache
def _commit() -> str | None:
    """The commit of fbrt-bench itself, if it runs from a checkout or was installed from git."""
    checkout = Path(fbrt_bench.__file__).parents[1]
    if (checkout / ".git").exists() and shutil.which("git"):
        command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
        described = subprocess.run(command, cwd=checkout, capture_output=True, text=True)
        return described.stdout.strip() or None
    for distribution in metadata.distributions(name="fbrt-bench"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        if "vcs_info" in origin:
            return str(origin["vcs_info"]["commit_id"])
    return None
