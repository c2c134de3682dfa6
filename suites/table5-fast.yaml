title: "Table 5 at scale N, in short runs"
caption: >-
  Baseline is YOLOv8-N, and RR+FCM+MKP is FBRT-YOLO-N. The MKP switch also removes stride 32 and its
  head, halves stage 4 and moves the neck one level finer.
data: visdrone
profile: fast
seeds: [0, 1, 2]
model: {scale: n, rr: false, fcm: false, mkp: false}
train: {epochs: 26}
ablation:
  changes:
    RR: {model: {rr: true}}
    FCM: {model: {fcm: true}}
    MKP: {model: {mkp: true}}
