# Needs no download. Add method.name=dividemix to see the other method.
extends: standard.yaml
data:
  name: digits
