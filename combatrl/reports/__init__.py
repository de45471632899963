"""Writes results as an HTML page, as Markdown, and as tables of raw data."""
