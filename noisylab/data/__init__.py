"""From a config to the data that a run trains on, and from a stored run back to that data."""
