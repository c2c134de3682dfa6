title: FBRT-YOLO-N as it is deployed
caption: All rows share one training.
data: visdrone
model: {scale: n}
columns: [ap, ap50, gflops, latency_ms, fps]
baseline: torch
variants:
  - name: torch
  - name: ONNX Runtime
    family: ONNX Runtime
    speed: {runtime: onnxruntime}
  - name: ONNX Runtime INT8
    family: ONNX Runtime
    speed: {runtime: onnxruntime, precision: int8}
  - name: OpenVINO
    family: OpenVINO
    speed: {runtime: lean-openvino}
  - name: OpenVINO INT8
    family: OpenVINO
    speed: {runtime: lean-openvino, precision: int8}
  - name: Tiles
    eval: {tile: 640}
    speed: {runtime: lean}
