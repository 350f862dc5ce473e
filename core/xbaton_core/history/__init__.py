"""The rules by which a history is read, shared by the agents that watch and the analysis."""
