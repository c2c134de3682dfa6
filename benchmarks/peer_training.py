"""Train Ultralytics' YOLOv8-N from scratch, and write its validation predictions as JSON.

python benchmarks/peer_training.py DATA_YAML FOLDER SETTINGS_AS_JSON
"""

import json
import sys

from theirs import YOLO
from workload import KEPT

if __name__ == "__main__":
    data, folder, settings = sys.argv[1:]
    # Images stay in memory, and no epoch but the last is validated: both save it time.
    quickest = {"cache": "ram", "val": False, "plots": False}
    places = {"data": data, "project": folder, "name": "peer", "device": "cpu"}
    YOLO("yolov8n.yaml").train(
        save_json=True, max_det=KEPT, **quickest, **places, **json.loads(settings)
    )
