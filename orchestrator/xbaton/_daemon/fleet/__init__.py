"""The hosts of each group, and their health between sessions."""
