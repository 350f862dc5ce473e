"""The events that XProf's memory profile reads."""

ALLOCATION, DEALLOCATION = "MemoryAllocation", "MemoryDeallocation"
# An importer puts them on this line of the host's plane. They repeat what other events say.
ALLOCATIONS_LINE = "Allocations"
