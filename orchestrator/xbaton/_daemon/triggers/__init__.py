"""Starting sessions when agents report incidents, and alerting people to those that matter."""
