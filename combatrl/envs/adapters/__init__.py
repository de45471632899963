"""Gymnasium and PettingZoo interfaces to arenas and games."""
