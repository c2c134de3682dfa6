"""The limits on input, each far above real use. Larger input is refused before it is read."""

import zipfile
from pathlib import Path

from fbrt_bench.errors import BadInputError

YAML_BYTES = 1_000_000
YAML_DEPTH = 32
YAML_EXPANDED = 10_000_000
"""Characters, with every alias written out."""
MATRIX_CELLS = 10_000
PARAMETERS = 1_000_000_000
IMAGE_PIXELS = 175_000_000
UNPACKED_BYTES = 8_000_000_000


def check_size(path: Path) -> None:
    """Refuse a file that is too large, or a zip that would be once unpacked."""
    if path.is_dir():
        return
    size, state = path.stat().st_size, "has"
    if size <= UNPACKED_BYTES and zipfile.is_zipfile(path):
        try:
            with zipfile.ZipFile(path) as archive:
                entries = archive.infolist()
        except zipfile.BadZipFile:
            return  # its reader knows what it should have been
        # zipfile never gives more of an entry than the size that is declared here.
        size, state = sum(entry.file_size for entry in entries), "unpacks to"
    if size > UNPACKED_BYTES:
        raise BadInputError(
            f"{path}: it {state} {size / 1e9:,.1f} GB, and the limit is "
            f"{UNPACKED_BYTES / 1e9:g} GB. Check that it is the right file."
        )
