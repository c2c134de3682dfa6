data: data
model: {scale: n}
train: {imgsz: 64, epochs: 1, nominal_batch: 4, optimizer: adamw, lr: 0.03, warmup_epochs: 0}
eval: {conf: 0.0}
baseline: Full
variants:
  - name: Full
  - {name: Block, model: {block: "blocks.py:Residual"}}
  - {name: File, model: {attention: "blocks.py:Gain"}}
  - {name: Loss, train: {box_loss: "blocks.py:compute_squared_loss"}}
  - {name: Pasted, model: {attention: "blocks.py:Shift"}}
