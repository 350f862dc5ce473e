"""What the hook gives to the agent's history: each step's figures, and its present state."""
