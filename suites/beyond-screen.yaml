title: Screening for a better model, on held-out flights
caption: Baseline is Wide-YOLO-N, and every row but FBRT-YOLO-N is a change to it.
data: visdrone
profile: fast
model: {preset: wide-yolo, scale: n}
train: {holdout: 0.25, epochs: 13}
baseline: FBRT-YOLO-N
columns: [ap, ap50, ap_s, params, gflops, fps]
ablation:
  design: single
  changes:
    Separable:
      model: {separable_head: true, head_channels: 512, stage_channels: [96, 192, 416, 608, 576]}
    Coordinate:
      model: {attention: coordinate}
    DySample:
      model: {upsample: dysample}
    Stride 32:
      model: {mkp: false, stage_channels: [96, 192, 384, 544, 768], neck_channels: [192, 384, 384, 512]}
variants:
  - name: FBRT-YOLO-N
    model: {preset: fbrt-yolo}
  - name: Head at 4
    model:
      heads: [4]
      head_channels: 224
      stage_channels: [64, 160, 320, 512, 512]
      neck_channels: [224, 320, 512, 512]
  - name: Heads at 4 and 8
    model:
      heads: [4, 8]
      head_channels: 192
      stage_channels: [64, 128, 384, 576, 576]
      neck_channels: [160, 320, 512, 512]
  - name: Three heads
    model:
      heads: [4, 8, 16]
      head_channels: 192
      stage_channels: [64, 128, 320, 640, 640]
      neck_channels: [128, 320, 512, 512]
  - name: Three heads and FCM
    model:
      block: null
      alpha: [0.5, 0.5, 0.5, 0.25]
      heads: [4, 8, 16]
      head_channels: 192
      stage_channels: [64, 128, 384, 640, 640]
      neck_channels: [160, 320, 512, 512]
  - name: Narrow
    model: {width: 0.166}
  - name: Narrowest
    model: {head_channels: 256, stage_channels: [32, 96, 224, 384, 384]}
