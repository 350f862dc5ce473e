"""Converting what sources record into traces. runner.py runs each conversion in a child process."""
