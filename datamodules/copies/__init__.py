"""Finding the images that show one picture, without a network and without labels."""
