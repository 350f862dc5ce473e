"""What agents and the coordinator agree on about the memory that a capture may cost a job."""

# The hook can import nothing of ours, so it has its own copy of this. A test compares the two.
DEFAULT_BUDGET_BYTES = 250 * 10**6


def is_earlier_end(end_step: int, known: int | None) -> bool:
    """Whether a proposed end step replaces the known one. 0 means "soon"; any step beats it."""
    return known is None or (end_step > 0 and (known == 0 or end_step < known))
