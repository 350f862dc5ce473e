"""`xbaton profile`: a job that runs with a private agent, and is captured once it is warm."""
