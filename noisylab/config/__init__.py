"""From files and overrides to a complete, checked config. Nothing here imports torch."""
