title: "Table 1: real-time detectors on VisDrone"
caption: >-
  The published YOLOv5 and YOLOv8 costs are those of 80 classes, and the published FBRT-YOLO GFLOPs count
  BatchNorm, as thop does.
source:
  citation: "the FBRT-YOLO paper, Table 1"
  device: RTX 3080
data: visdrone
columns: [ap, ap50, ap75, gflops, params, fps]
variants:
  - name: YOLOv5-L
    model: {detector: yolov5l}
    published: {ap: 27.3, ap50: 44.5, gflops: 109.1, params: 46.5M, fps: 65}
  - name: YOLOv5u-L  # the anchor-free successor, which is not the model of the row above
    model: {detector: yolov5lu}
  - name: YOLOv8-N
    model: {scale: n, rr: false, fcm: false, mkp: false}
    published: {ap: 19.6, ap50: 33.3, gflops: 8.7, params: 3.2M, fps: 174}
  - name: YOLOv8-S
    model: {scale: s, rr: false, fcm: false, mkp: false}
    published: {ap: 23.6, ap50: 39.6, gflops: 28.6, params: 11.2M, fps: 134}
  - name: YOLOv8-M
    model: {scale: m, rr: false, fcm: false, mkp: false}
    published: {ap: 27.1, ap50: 44.4, gflops: 78.9, params: 25.9M, fps: 83}
  - name: YOLOv8-L
    model: {scale: l, rr: false, fcm: false, mkp: false}
    published: {ap: 28.4, ap50: 45.9, gflops: 165.2, params: 43.7M, fps: 61}
  - name: YOLOv8-X
    model: {scale: x, rr: false, fcm: false, mkp: false}
    published: {ap: 28.9, ap50: 46.8, gflops: 257.8, params: 68.2M, fps: 47}
  - name: YOLOv9-M
    model: {detector: yolov9m}
    published: {ap: 27.2, ap50: 44.6, gflops: 76.3, params: 20.0M, fps: 77}
  - name: YOLOv10-S
    model: {detector: yolov10s}
    published: {ap: 23.8, ap50: 39.3, gflops: 21.6, params: 7.2M, fps: 135}
  - name: YOLOv10-L
    model: {detector: yolov10l}
    published: {ap: 27.6, ap50: 44.6, gflops: 120.3, params: 24.4M, fps: 64}
  - name: YOLOv10-X
    model: {detector: yolov10x}
    published: {ap: 28.7, ap50: 46.1, gflops: 160.4, params: 29.5M, fps: 49}
  - name: RT-DETR-R34
    model: {detector: rtdetr-r34}
    published: {ap: 27.2, ap50: 46.0, gflops: 92.0, params: 31.0M, fps: 88}
  - name: RT-DETR-R50
    model: {detector: rtdetr-r50}
    published: {ap: 28.8, ap50: 48.3, gflops: 136.0, params: 42.0M, fps: 65}
  - name: FBRT-YOLO-N
    model: {scale: n}
    published: {ap: 20.2, ap50: 34.4, gflops: 6.7, params: 0.9M, fps: 192}
  - name: FBRT-YOLO-S
    model: {scale: s}
    published: {ap: 25.9, ap50: 42.4, gflops: 22.9, params: 2.9M, fps: 143}
  - name: FBRT-YOLO-M
    model: {scale: m}
    published: {ap: 28.4, ap50: 45.9, gflops: 58.7, params: 7.2M, fps: 94}
  - name: FBRT-YOLO-L
    model: {scale: l}
    published: {ap: 29.7, ap50: 47.7, gflops: 119.2, params: 14.6M, fps: 70}
  - name: FBRT-YOLO-X
    model: {scale: x}
    published: {ap: 30.1, ap50: 48.4, gflops: 185.8, params: 22.8M, fps: 52}
