"""Finding and reviewing suspect labels."""
