"""Reading stored traces for the pages, in child processes: timelines, and files to download."""
