"""Loads env files, and resolves them to an `ArenaSpec`."""
