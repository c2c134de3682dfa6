title: "Table 4: FBRT-YOLO-S and its baseline on AI-TOD"
source:
  citation: "the FBRT-YOLO paper, Table 4"
  device: RTX 3080
data: aitod
model: {scale: s}
baseline: YOLOv8-S
columns: [ap, ap50, ap75, params, gflops, fps]
variants:
  - name: YOLOv8-S
    model: {rr: false, fcm: false, mkp: false}
    published: {ap: 19.1, ap50: 43.6, params: 11.2M, gflops: 28.6, fps: 131}
  - name: FBRT-YOLO-S
    published: {ap: 20.2, ap50: 45.8, params: 2.9M, gflops: 22.9, fps: 142}
