"""Experiment files, run directories, trials and resuming."""
