# DivideMix as published.
method:
  name: dividemix
augment: [crop, auto_flip, mixup]
