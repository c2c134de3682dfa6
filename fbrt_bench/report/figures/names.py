"""The figures that `plot` draws."""

HEADINGS = {
    "tradeoff": "Accuracy, cost and speed",
    "stages": "Cost and time by stage",
    "curves": "Learning curves",
    "pr": "Precision and recall",
    "errors": "What each kind of error costs",
    "confusion": "Confusion matrices",
    "matches": "Hits, misses and false alarms",
    "heatmaps": "Detections and heatmaps",
    "overlay": "Baseline in blue, variant in red",
}
"""By name, in the report's order."""
NUMBERED = {"fig2": "tradeoff", "fig4": "heatmaps", "fig5": "overlay"}
"""Their other names, from the FBRT-YOLO paper."""
OF_IMAGES = ("matches", "heatmaps", "overlay")
