"""The logic of one capture across many hosts. The I/O is left to _engine/driver.py."""
