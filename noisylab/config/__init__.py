"""From files and overrides to a complete, checked config. Only a method imports torch."""
