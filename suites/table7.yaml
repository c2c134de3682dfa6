title: "Table 7: the split ratio α in each stage's FCM"
source:
  citation: "the FBRT-YOLO paper, Table 7"
data: visdrone
model: {scale: s}
baseline: FBRT-YOLO-S
columns: [alpha, ap, ap50, ap75, params, gflops, fps]
variants:
  - name: alpha 0.5
    model: {alpha: [0.5, 0.5, 0.5, 0.5]}
    published: {ap: 25.7, ap50: 42.2, params: 3.2M}
  - name: alpha 0.25
    model: {alpha: [0.25, 0.25, 0.25, 0.25]}
    published: {ap: 25.5, ap50: 42.1, params: 2.6M}
  - name: alpha 0.75
    model: {alpha: [0.75, 0.75, 0.75, 0.75]}
    published: {ap: 25.8, ap50: 42.3, params: 4.0M}
  - name: FBRT-YOLO-S
    model: {alpha: [0.75, 0.75, 0.25, 0.25]}
    published: {ap: 25.9, ap50: 42.4, params: 2.9M}
