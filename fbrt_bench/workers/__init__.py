"""Worker processes, from the standard library. They know nothing of jobs."""
