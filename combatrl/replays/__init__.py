"""Reads, validates and renders stored episodes."""
