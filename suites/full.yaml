title: Table 5, Wide-YOLO and Slim-YOLO, with the paper's recipe
caption: >-
  Baseline is YOLOv8, and RR+FCM+MKP is FBRT-YOLO. The MKP switch also removes stride 32 and its
  head, halves stage 4 and moves the neck one level finer.
data: visdrone
seeds: [0, 1, 2]
model: {preset: yolov8, scale: n}
baseline: RR+FCM+MKP
columns: [scale, ap, ap50, ap75, ap_s, params, gflops, fps]
ablation:
  changes:
    RR: {model: {rr: true}}
    FCM: {model: {fcm: true}}
    MKP: {model: {mkp: true}}
variants:
  - name: Wide-YOLO
    model: {preset: wide-yolo}
  - name: Slim-YOLO
    model: {preset: slim-yolo}
