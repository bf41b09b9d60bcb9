"""How networks learn from noisy labels."""
