"""Running one capture inside the job, within its memory budget."""
