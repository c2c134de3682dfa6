extends: suite.yaml
baseline: null
variants:
  - name: Loaded
    weights: gone.safetensors
    model: {"scale": "n"}
