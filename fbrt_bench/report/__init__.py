"""Stored results as tables, figures and the gate's verdict."""
