"""The rules of each game, as kernels over a batch of episodes."""
