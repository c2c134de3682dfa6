# fbrt-bench run examples/every_part.yaml --profile demo
title: Each built-in part on YOLOv8-N
model: {scale: n, rr: false, fcm: false, mkp: false}
ablation:
  design: single
  changes:
    C3: {model: {block: c3}}
    FCM: {model: {block: fcm}}
    SE: {model: {attention: se}}
    CBAM: {model: {attention: cbam}}
    CA: {model: {attention: coordinate}}
    RR: {model: {downsample: rr}}
    SPD: {model: {downsample: spd}}
    Bilinear: {model: {upsample: bilinear}}
    DySample: {model: {upsample: dysample}}
    Weighted: {model: {fusion: weighted}}
    Neck C3: {model: {neck_block: c3}}
    Neck FCM: {model: {neck_block: fcm}}
    Separable: {model: {tower: separable}}
    GIoU: {train: {box_loss: giou}}
    SIoU: {train: {box_loss: siou}}
    WIoU: {train: {box_loss: wiou}}
    NWD: {train: {box_loss: nwd}}
