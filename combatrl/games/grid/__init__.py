"""Code shared by the five gridworlds: maps, moves, beams, labels, views and sprites."""
