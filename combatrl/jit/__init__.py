"""The project's Numba decorators, their thread pool and CUDA launcher, and the kernel cache."""
