"""Where jobs run: in processes on this machine, or on a Slurm cluster."""
