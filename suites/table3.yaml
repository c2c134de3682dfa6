title: "Table 3: state-of-the-art detectors on UAVDT"
caption: The paper does not say which size of FBRT-YOLO this is; X is assumed.
source:
  citation: "the FBRT-YOLO paper, Table 3"
data: uavdt
columns: [ap, ap50, ap75]
# Give a cited row `predictions: FILE` to have it measured.
variants:
  - name: ClusDet
    cited: true
    published: {ap: 13.7, ap50: 26.5, ap75: 12.5, protocol: coco}
  - name: GLSAN
    cited: true
    published: {ap: 17.0, ap50: 28.1, ap75: 18.8, protocol: coco}
  - name: DREN
    cited: true
    published: {ap: 15.1, protocol: coco}
  - name: GFL
    cited: true
    published: {ap: 16.9, ap50: 29.5, ap75: 17.9, protocol: coco}
  - name: CEASC
    cited: true
    published: {ap: 17.1, ap50: 30.9, ap75: 17.8, protocol: coco}
  - name: FBRT-YOLO-X
    model: {scale: x}
    published: {ap: 18.4, ap50: 31.1, ap75: 18.9, protocol: coco}
