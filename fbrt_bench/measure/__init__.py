"""The cost and the speed of a network."""
