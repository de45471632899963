"""Wrappers that add LTLf objectives to any PettingZoo parallel env."""
