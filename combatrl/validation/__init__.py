"""Finding, parsing and validating user input."""
