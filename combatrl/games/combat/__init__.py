"""Team combat. docs/reference/games/combat.md states the rules."""
