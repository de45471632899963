"""Sweeps: many candidates, each trained on several seeds and ranked by how well it plays."""
