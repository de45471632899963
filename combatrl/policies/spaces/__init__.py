"""Gymnasium spaces: their descriptions, and their values as flat rows."""
