"""One method a file: its loss, its options and its presets."""
