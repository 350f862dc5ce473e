"""Remembering each process's recent past, and noticing when something goes wrong with it.

`logs` holds what is remembered and judges it. It does no I/O, and is handed the time. The other
modules feed it. Every instant here is on the agent's monotonic clock.
"""
