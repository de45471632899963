"""Atomic writes, temporary directories, signals and other process-level services."""
