"""Finding the labels that are probably wrong, and reviewing them."""
