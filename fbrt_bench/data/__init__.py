"""Datasets of every layout as one annotation type, and their images decoded once."""
