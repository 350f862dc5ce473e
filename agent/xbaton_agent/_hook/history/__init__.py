"""What the hook gives to the agent's history: each step's figures, and answers about the present."""
