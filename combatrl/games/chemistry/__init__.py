"""Chemistry: agents carry molecules, and are rewarded when a carried molecule reacts."""
