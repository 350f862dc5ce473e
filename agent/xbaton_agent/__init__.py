"""The agent that runs beside a job. Nothing here is public: use `xbaton agent`.

This module imports nothing, and runs on Python 3.9.
"""

__all__: "list[str]" = []
