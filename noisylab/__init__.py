"""Train image classifiers on labels that are partly wrong, and find the wrong ones."""
