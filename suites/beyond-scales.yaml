# Run it with `--measure cost,speed`, unless you want fifteen trainings of 300 epochs.
title: FBRT-YOLO, Wide-YOLO and Slim-YOLO at every scale
data: visdrone
columns: [params, gflops, fps]
variants:
  - {name: FBRT-YOLO-N, model: {preset: fbrt-yolo, scale: n}}
  - {name: Wide-YOLO-N, model: {preset: wide-yolo, scale: n}}
  - {name: Slim-YOLO-N, model: {preset: slim-yolo, scale: n}}
  - {name: FBRT-YOLO-S, model: {preset: fbrt-yolo, scale: s}}
  - {name: Wide-YOLO-S, model: {preset: wide-yolo, scale: s}}
  - {name: Slim-YOLO-S, model: {preset: slim-yolo, scale: s}}
  - {name: FBRT-YOLO-M, model: {preset: fbrt-yolo, scale: m}}
  - {name: Wide-YOLO-M, model: {preset: wide-yolo, scale: m}}
  - {name: Slim-YOLO-M, model: {preset: slim-yolo, scale: m}}
  - {name: FBRT-YOLO-L, model: {preset: fbrt-yolo, scale: l}}
  - {name: Wide-YOLO-L, model: {preset: wide-yolo, scale: l}}
  - {name: Slim-YOLO-L, model: {preset: slim-yolo, scale: l}}
  - {name: FBRT-YOLO-X, model: {preset: fbrt-yolo, scale: x}}
  - {name: Wide-YOLO-X, model: {preset: wide-yolo, scale: x}}
  - {name: Slim-YOLO-X, model: {preset: slim-yolo, scale: x}}
