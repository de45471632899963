"""Gymnasium and PettingZoo envs as games."""
