title: "Table 5: ablation on RR, FCM and MKP"
caption: >-
  The MKP switch also removes stride 32 and its head, halves stage 4 and moves the neck one level
  finer.
source:
  citation: "the FBRT-YOLO paper, Table 5"
data: visdrone
model: {scale: s}
baseline: YOLOv8-S
columns: [rr, fcm, mkp, ap, ap50, ap75, params, gflops, fps]
variants:
  - name: YOLOv8-S
    model: {rr: false, fcm: false, mkp: false}
    published: {ap: 23.6, ap50: 39.6, params: 11.2M, gflops: 28.6}
  - name: RR
    model: {rr: true, fcm: false, mkp: false}
    published: {ap: 23.4, ap50: 39.2, params: 9.1M, gflops: 25.5}
  - name: RR+FCM
    model: {rr: true, fcm: true, mkp: false}
    published: {ap: 24.3, ap50: 40.6, params: 7.2M, gflops: 23.2}
  - name: FBRT-YOLO-S
    model: {rr: true, fcm: true, mkp: true}
    published: {ap: 25.9, ap50: 42.4, params: 2.9M, gflops: 22.9}
