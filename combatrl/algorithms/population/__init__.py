"""Self-play and curricula."""
