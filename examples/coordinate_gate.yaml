# fbrt-bench run examples/coordinate_gate.yaml --profile demo --allow-code
title: A coordinate gate in place of FCM
model: {scale: n}
baseline: FCM
columns: [block, block_stages, ap, ap50, params, gflops, fps]
variants:
  - name: FCM
  - name: Gate
    model: {block: "coordinate_gate.py:CoordinateGate"}
  - name: Gate, deep stages
    model: {block: "coordinate_gate.py:CoordinateGate", block_stages: [3, 4]}
  - name: No gate
    model: {block: "coordinate_gate.py:CoordinateGate", options: {gated: false}}
