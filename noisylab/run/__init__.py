"""Assembling and running one run: its data, its folder, its records, signals and W&B."""
