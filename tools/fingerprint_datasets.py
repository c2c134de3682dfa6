"""Write the fingerprints by which the known datasets are recognised.

    python tools/fingerprint_datasets.py PATH...

Each path is an official split or dataset in any layout. Splits of one name are joined, so labels
can come from one folder and images from another.
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from fbrt_bench.data.locate import open_dataset
from fbrt_bench.data.official import FINGERPRINTS, colours_of, label_hashes


def main(paths):
    labels, colours = defaultdict(set), defaultdict(dict)
    for dataset in (open_dataset(Path(path)) for path in paths):
        for split in map(dataset.read_split, dataset.readers):
            hashes = label_hashes(split).tolist()
            labels[f"labels {dataset.name} {split.name}"].update(hashes)
            for key, path in zip(hashes, split.pictures.paths, strict=True):
                if key and path.exists():
                    colours[dataset.name][key] = colours_of(path)
    arrays = {name: np.array(sorted(found), np.uint32) for name, found in labels.items()}
    for name, found in colours.items():
        arrays[f"keys {name}"] = np.array(list(found), np.uint32)
        arrays[f"colours {name}"] = np.array(list(found.values()), np.float16)
    np.savez_compressed(FINGERPRINTS, **arrays)
    print({name: len(array) for name, array in arrays.items()})


if __name__ == "__main__":
    main(sys.argv[1:])
