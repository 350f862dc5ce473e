"""The daemon's configuration file, and the requests that it allows."""
