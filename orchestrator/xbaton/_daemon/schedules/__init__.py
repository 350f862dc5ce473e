"""Starting sessions on a schedule."""
