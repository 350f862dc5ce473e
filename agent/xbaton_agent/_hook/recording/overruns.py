"""The default budget, for the agent's recorder."""

from xbaton_agent._hook.wire import DEFAULT_BUDGET_BYTES, ENDED_BY_DEFAULT_BUDGET

__all__ = ["DEFAULT_BUDGET_BYTES", "ENDED_BY_DEFAULT_BUDGET"]
