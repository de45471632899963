"""Pursuit: intruders try to reach the goal without colliding with a guard."""
