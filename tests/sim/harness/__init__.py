"""The real daemon and engine on virtual time, with agents in memory. Start with `world.py`."""
