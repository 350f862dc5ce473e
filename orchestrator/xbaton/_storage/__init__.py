"""Where a session's files are kept: a folder, or a bucket."""
