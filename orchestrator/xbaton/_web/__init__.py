"""The web pages: the daemon's interface, and a session's report as a standalone file."""
