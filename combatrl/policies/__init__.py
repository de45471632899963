"""Networks, policy files and export. Imports no Ray."""
