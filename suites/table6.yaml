title: "Table 6: channel and spatial mapping in FCM"
source:
  citation: "the FBRT-YOLO paper, Table 6"
data: visdrone
model: {scale: s}
baseline: No mapping
columns: [channel_mapping, spatial_mapping, ap, ap50, ap75, params, gflops, fps]
variants:
  - name: No mapping
    model: {channel_mapping: false, spatial_mapping: false}
    published: {ap: 25.0, ap50: 40.4}
  - name: Channel
    model: {channel_mapping: true, spatial_mapping: false}
    published: {ap: 25.6, ap50: 41.7}
  - name: Spatial
    model: {channel_mapping: false, spatial_mapping: true}
    published: {ap: 25.3, ap50: 41.3}
  - name: FBRT-YOLO-S
    model: {channel_mapping: true, spatial_mapping: true}
    published: {ap: 25.9, ap50: 42.4}
