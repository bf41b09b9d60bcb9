"""The checks that every method must pass, ours and a user's, and the stand-in GPU they use."""
