"""The layout and integrity of stored runs, and the plugins that they record."""
