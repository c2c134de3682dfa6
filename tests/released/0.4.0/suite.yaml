title: Written by 0.4.0
profile: demo
model: {scale: n}
variants:
  - name: Full
