"""The features of a frozen network: computed in its fastest faithful form, and cached."""
