"""Finding the jobs that a suite still needs, and running them."""
