"""Estimating what a fault costs, by playing the job again without it."""
