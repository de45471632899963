"""Confidence intervals, aggregates over seeds, and ratings."""
