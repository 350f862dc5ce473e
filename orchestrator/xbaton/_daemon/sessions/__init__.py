"""The life of a session in the daemon, from its request to its removal."""
