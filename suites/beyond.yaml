title: Wide-YOLO and Slim-YOLO against FBRT-YOLO, in short runs
data: visdrone
profile: fast
seeds: [0, 1, 2]
model: {scale: n}
train: {epochs: 26}
baseline: FBRT-YOLO-N
columns: [ap, ap50, ap75, ap_s, params, gflops, fps]
variants:
  - name: FBRT-YOLO-N
  - name: Wide-YOLO-N
    model: {preset: wide-yolo}
  - name: Slim-YOLO-N
    model: {preset: slim-yolo}
