"""From what a user has on disk to one checked table of file, label and split."""
