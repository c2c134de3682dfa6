"""From images to boxes: devices, letterboxing, decoding and NMS."""
