# The study's baseline. Settings that no config names come from the presets for its data and noise.
method:
  name: standard
