# The three runs of `noisylab demo`. A row's `name` is its title there.
base:
  extends: demo.yaml
  # With the data's presets, how far the network memorises wrong labels is left to chance.
  trainer.max_epochs: 60
  optimizer: {lr: 0.01, schedule: cosine}
rows:
  standard: {name: Standard training}
  crop: {name: Standard training + crop, augment: [crop]}
  dividemix: {name: DivideMix, method.name: dividemix}
