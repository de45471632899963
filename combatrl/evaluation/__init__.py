"""Runs fixed policies on known seeds, and computes statistics from the results."""
