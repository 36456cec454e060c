"""A sweep that goes through Slurm's queue: submitting it, editing it while it waits, and its heads."""
