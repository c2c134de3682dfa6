"""The losses of our detectors."""
