"""Record the package's code as released, provided that it reproduces the golden values.

    nox -s release

A change that is meant to alter results raises its version in `store/keys.py`. A change to the
probes themselves needs `nox -s release -- --probes-changed`, in a commit that changes nothing else.
"""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from golden import probes

from fbrt_bench.files import digest
from fbrt_bench.store.code_version import RELEASED_FILE, CodeVersion, read_package_sources


def write_sections(path, sections):
    """Write a JSON object of objects, with one line for each inner entry."""
    blocks = [
        f' "{name}": {{\n' + ",\n".join(f'  "{k}": {json.dumps(v)}' for k, v in entries.items())
        for name, entries in sections.items()
    ]
    path.write_text("{\n" + "\n },\n".join(blocks) + "\n }\n}\n")


def record_hashes():
    write_sections(RELEASED_FILE, CodeVersion(read_package_sources()).hashes)


def main():
    values = {}
    for probe in probes.list_probes():
        actual = probes.run_probe(*probe)
        expected = None if "--probes-changed" in sys.argv else probes.get_golden_values(*probe)
        if expected and not probes.are_close(actual, expected):
            sys.exit(f"The probe {probe} has changed. Raise its version in store/keys.py.")
        values[digest(probe)] = expected or [round(value, 7) for value in actual]
    write_sections(probes.VALUES_FILE, {"versions": probes.VERSIONS, "probes": values})
    record_hashes()


if __name__ == "__main__":
    main()
