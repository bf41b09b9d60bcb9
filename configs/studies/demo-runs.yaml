# The three runs of `noisylab demo`. A row's `name` is its title there.
base: demo.yaml
rows:
  standard: {name: Standard training}
  crop: {name: Standard training + crop, augment: [crop]}
  dividemix: {name: DivideMix, method.name: dividemix}
