"""A session's options: the models, the files they come from, and their errors."""
