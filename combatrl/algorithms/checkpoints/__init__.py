"""Reading and restoring RLlib checkpoints."""
