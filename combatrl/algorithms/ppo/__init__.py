"""Proximal policy optimisation on the batched core."""
