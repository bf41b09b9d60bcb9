# Table II of Pereira, Carneiro and Cordeiro (2022).
published: true
extends: augmentations.yaml
rows:
  # The study did not use equalize, posterize, solarize, contrast, autocontrast or brightness on MNIST.
  all basic transformations:
    augment: [crop, flip, rotate, translate_x, translate_y, shear_x, shear_y, invert, sharpness]
  random invert: {augment: [invert]}
  random sharpness: {augment: [sharpness]}
columns:
  MNIST symmetric 20%: {data.name: mnist, noise.kind: symmetric, noise.rate: 0.2}
  MNIST symmetric 50%: {data.name: mnist, noise.kind: symmetric, noise.rate: 0.5}
  MNIST symmetric 90%: {data.name: mnist, noise.kind: symmetric, noise.rate: 0.9}
