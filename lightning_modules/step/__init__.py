"""Running a loss as an optimiser step: eager, compiled or graphed, and averaged over ranks."""
