"""Running one session: the I/O around the state machine in `_session`."""
