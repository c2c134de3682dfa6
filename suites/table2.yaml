title: "Table 2: state-of-the-art detectors on VisDrone"
caption: >-
  The paper's FBRT-YOLO row has the figures of Table 1's X. The paper names no protocol for the rows
  that it quotes; coco is assumed.
source:
  citation: "the FBRT-YOLO paper, Table 2"
data: visdrone
columns: [ap, ap50, ap75]
# Give a cited row `predictions: FILE` to have it measured.
variants:
  - name: YOLOv3-SPP3
    cited: true
    published: {ap: 26.4, protocol: coco}
  - name: DMNet
    cited: true
    published: {ap: 29.4, ap50: 49.3, ap75: 30.6, protocol: coco}
  - name: QueryDet
    cited: true
    published: {ap: 28.3, ap50: 48.1, ap75: 28.8, protocol: coco}
  - name: CEASC
    cited: true
    published: {ap: 28.7, ap50: 50.7, ap75: 28.4, protocol: coco}
  - name: YOLC
    cited: true
    published: {ap: 28.9, ap50: 51.4, ap75: 28.3, protocol: coco}
  - name: FBRT-YOLO-X
    model: {scale: x}
    published: {ap: 30.1, ap50: 48.4, ap75: 31.7}
