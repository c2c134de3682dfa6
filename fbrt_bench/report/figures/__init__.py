"""Figures. Their modules import matplotlib, so commands import them only to draw."""
