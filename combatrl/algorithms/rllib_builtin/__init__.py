"""RLlib's built-in algorithms: masked modules, env adapters and legacy keys."""
