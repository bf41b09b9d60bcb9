# DivideMix as published.
method:
  name: dividemix
augment: [crop, flip, mixup]
