title: The shortlist at twice the budget, on held-out flights
data: visdrone
profile: fast
model: {preset: wide-yolo, scale: n}
train: {holdout: 0.25, epochs: 26}
baseline: FBRT-YOLO-N
columns: [ap, ap50, ap_s, params, gflops]
variants:
  - name: FBRT-YOLO-N
    model: {preset: fbrt-yolo}
  - name: Wide-YOLO-N
  - name: C3
    model: {block: {name: c3, repeats: 1}, neck_block: c3, stage_channels: [96, 192, 448, 640, 576]}
  - name: Heads at 4 and 8
    model:
      heads: [4, 8]
      head_channels: 192
      stage_channels: [64, 128, 384, 576, 576]
      neck_channels: [160, 320, 512, 512]
  - name: Slim-YOLO-N
    model: {preset: slim-yolo}
  - name: Narrow
    model: {width: 0.166}
