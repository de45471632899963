"""The batched training loop on RLlib, which is independent of the algorithm."""
