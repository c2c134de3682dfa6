title: "Table 8: kernel sizes in MKP"
caption: >-
  The published params spread over 0.12 M, whereas these depthwise kernels can account for only
  0.03 M.
source:
  citation: "the FBRT-YOLO paper, Table 8"
data: visdrone
model: {scale: s}
baseline: FBRT-YOLO-S
columns: [kernels, ap, ap50, ap75, params, gflops, fps]
variants:
  - name: kernels 3
    model: {kernels: [3, 3, 3]}
    published: {ap: 25.4, ap50: 41.7, params: 2.82M, gflops: 22.7}
  - name: kernels 5
    model: {kernels: [5, 5, 5]}
    published:
      ap: 25.6
      ap50: 42.0
      params: 2.88M
      gflops: 22.8
      causes: &spread
        params: >-
          The paper's params spread over 0.12 M, and the depthwise kernels that it describes can
          spread over only 0.03 M.
  - name: kernels 7
    model: {kernels: [7, 7, 7]}
    published: {ap: 25.8, ap50: 42.2, params: 2.94M, gflops: 23.1, causes: *spread}
  - name: FBRT-YOLO-S
    model: {kernels: [3, 5, 7]}
    published: {ap: 25.9, ap50: 42.4, params: 2.90M, gflops: 22.9}
