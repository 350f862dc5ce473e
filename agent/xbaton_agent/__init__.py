"""The functions that a job can call to add to its captures. docs/jobs.md describes each.

With no agent, these calls do nothing. They need only the standard library of Python 3.9.
"""

from xbaton_agent._hook.calls import add_run_metadata, attach, is_recording, span, step

__all__ = ["add_run_metadata", "attach", "is_recording", "span", "step"]
