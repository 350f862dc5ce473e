"""What a group's page shows of its job as it runs: its state, its incidents and its steps."""
