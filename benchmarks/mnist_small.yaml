# Cells of Table II, cut down until two CPU cores can run them.
published: true
base: {extends: standard.yaml, data.name: mnist, data.subset: 6000, data.test_subset: 2000, trainer.max_epochs: 30}
rows:
  baseline: {augment: []}
  random horizontal flip: {augment: [flip]}
  rc: {augment: [crop]}
  AutoAug + rc: {augment: [crop, autoaugment]}
columns:
  MNIST symmetric 50%: {noise.rate: 0.5}
