"""Grids of runs, their reports, and the search for an augmentation."""
