"""One capture across many hosts: its logic, which does no I/O, and the driver that does."""
