"""The features of a frozen network: computed once, and cached."""
