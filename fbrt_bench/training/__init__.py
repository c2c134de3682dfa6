"""Our trainer: augmentation, assignment, loss and the loop."""
