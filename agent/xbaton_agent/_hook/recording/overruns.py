"""What the hook, the agent and the coordinator agree on about budgets. See guard.py."""

from __future__ import annotations

# The memory that a capture may cost a process. Exports take 5 to 10 ms for each megabyte of it.
DEFAULT_BUDGET_BYTES = 250 * 10**6
# For a hook or an agent that was given no budget, and whose coordinator will not explain the end.
ENDED_BY_DEFAULT_BUDGET = (
    f"it stopped early, before recording cost a process {DEFAULT_BUDGET_BYTES // 10**6} MB; "
    "upgrade the agent and the coordinator to change that with --job-budget"
)
