"""JSON Schemas of the files that users write, and the reference of their keys."""
