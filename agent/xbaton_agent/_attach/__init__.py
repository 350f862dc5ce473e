"""Getting the hook into a job's processes, and talking to it there."""
