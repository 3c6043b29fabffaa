"""Where the runs of a sweep are done: in processes here, or as Slurm jobs."""
