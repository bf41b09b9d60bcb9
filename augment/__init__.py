"""What happens to pixels: per-image augmentation of uint8 batches, on any device."""
