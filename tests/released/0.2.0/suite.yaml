title: Written by 0.2.0
data: demo
model: {scale: n}
train: {epochs: 2, imgsz: 96, batch: 8, nominal_batch: 8, optimizer: adamw, lr: 0.01, momentum: 0.8, warmup_epochs: 1,
  warmup_min_iterations: 0, warmup_bias_lr: 0.3, hsv: [0, 0, 0], zoom: 0.1}
eval: {every: 1}
baseline: Full
variants:
  - name: Full
  - name: Lean
    speed: {runtime: lean, batch: 2}
    eval: {iou: 0.4}
  - name: Diverged
    train: {lr: 1.0e+38, warmup_epochs: 0}
