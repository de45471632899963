"""A game composed with a policy assignment, monitors, reward weights and autoreset."""
