"""Detections and annotations into AP, one module a protocol."""
