"""Many runs at once: grids, reports, dashboards and the search for an augmentation."""
