"""Size limits of compilation. An automaton can be doubly exponential in its formula's length."""

from combatrl.validation.errors import InputError

MAX_CHARACTERS = 50_000
MAX_ATOMS = 1_000
MAX_DEPTH = 500
MAX_STATES = 20_000
MAX_DIAGRAM_STEPS = 400_000
MAX_MINIMISING_STEPS = 2_000_000
MAX_EDGES = 10_000
MAX_RENDERED_EDGES = 300
MAX_GUARD_TERMS = 256


def make_size_error(reason: str) -> InputError:
    return InputError(f"the formula is too large: {reason}. Simplify it, or split it into several.")
