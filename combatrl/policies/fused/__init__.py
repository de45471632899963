"""Runs the shipped networks on the CPU in kernels, one cache-sized tile of rows at a time."""
