title: Written by 0.3.0
data: data
model: {scale: n}
train: {epochs: 30, imgsz: 96, batch: 8, nominal_batch: 8, optimizer: adamw, lr: 0.01, momentum: 0.8, warmup_epochs: 1,
  warmup_min_iterations: 0, warmup_bias_lr: 0.3, hsv: [0, 0, 0], zoom: 0.1}
eval: {every: null}
baseline: Full
variants:
  - name: Full
  - name: Gain
    model: {block: "gain.py:Gain"}
  - name: Residual
    model: {block: "blocks.py:Residual"}
